// Results as text for people.
#pragma once

#include <span>
#include <string>

#include "client/cli/quantize.h"
#include "common/stats.h"

namespace calibrant::cli {

// One row for each name.
std::string ToTable(std::span<const Stats> all);
std::string ToTable(std::span<const QuantizeResult> all);

// All about one name, with its first channels and a sketch of its histogram.
std::string Describe(const Stats& stats);

}  // namespace calibrant::cli
