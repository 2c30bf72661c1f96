// A tensor's monitor, as the store keeps it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/detection/monitor.h"

namespace calibrant {

std::string EncodeMonitor(const Monitor& monitor);

// Safe on any bytes, and gives DataLoss for damage.
absl::StatusOr<Monitor> DecodeMonitor(std::string_view bytes);

}  // namespace calibrant
