// The answer of /api/v1/scope, most of which comes from the last survey.
#pragma once

#include "server/http/api_call.h"

namespace calibrant {

absl::StatusOr<Json> ScopePage(const ApiCall& call);

}  // namespace calibrant
