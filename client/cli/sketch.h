// A histogram drawn in block characters.
#pragma once

#include <optional>
#include <string>

#include "common/stats.h"

namespace calibrant::cli {

// Needs a bin. Heights are logarithmic, so that the tails show, and the axis is
// heavy where `range` covers it.
std::string Sketch(const Bins& bins, const std::optional<Range>& range);

}  // namespace calibrant::cli
