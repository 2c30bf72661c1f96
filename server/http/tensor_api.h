// The answer of /api/v1/tensor, which reads the tensor as it is now.
#pragma once

#include "server/http/api_call.h"

namespace calibrant {

absl::StatusOr<Json> TensorPage(const ApiCall& call);

}  // namespace calibrant
