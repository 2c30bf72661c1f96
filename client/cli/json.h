// Results as JSON, for --json. Numbers that are not finite are null.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "client/cli/quantize.h"
#include "common/stats.h"

namespace calibrant::cli {

// An array, or without `as_array` its one element.
std::string ToJson(std::span<const Stats> all, bool as_array);
std::string ToJson(std::span<const QuantizeResult> all, bool as_array);

}  // namespace calibrant::cli
