// The answers of /api/v1/ that come from tensors' monitors.
#pragma once

#include "server/http/api_call.h"

namespace calibrant {

absl::StatusOr<Json> ListIncidents(const ApiCall& call);
absl::StatusOr<Json> IncidentPage(const ApiCall& call);
absl::StatusOr<Json> LayersByStep(const ApiCall& call);

}  // namespace calibrant
