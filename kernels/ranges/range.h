// From statistics to a range, and from a range to grids.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/ranges/recipe.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// Checks that a valid recipe can serve a tensor of so many channels. Here and
// below, a count of 0 stands for a tensor that has had no data yet.
absl::Status CheckChannels(const Recipe& recipe, int64_t channel_count);

// The range of a recipe that has passed CheckChannels, or none if it needs
// data and `digest` has none. A channel without data gets [0, 0].
std::optional<Range> FindRange(const Recipe& recipe, const Digest& digest, int64_t channel_count);

// One grid for each entry of `range`.
std::vector<Grid> GridsOf(const Recipe& recipe, const Range& range);

}  // namespace calibrant
