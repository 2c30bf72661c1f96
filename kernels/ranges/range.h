// From statistics to a range, and from a range to grids.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/ranges/recipe.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// The range of a valid recipe that has passed CheckChannels with this count, or
// none if it needs data and `digest` has none. A channel without data gets [0, 0].
std::optional<Range> FindRange(const Recipe& recipe, const Digest& digest, int64_t channel_count);

// One grid for each entry of `range`.
std::vector<Grid> GridsOf(const Recipe& recipe, const Range& range);

}  // namespace calibrant
