// From statistics to a range, from a range to grids, and what those would cost.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/ranges/recipe.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// The range of a valid recipe that has passed CheckChannels with this count, or
// none if it needs data and `digest` has none. `digest` has the histograms that
// the recipe needs. A channel without data gets [0, 0].
std::optional<Range> FindRange(const Recipe& recipe, const Digest& digest, int64_t channel_count);

// One grid for each entry of `range`.
std::vector<Grid> GridsOf(const Recipe& recipe, const Range& range);

struct Cost {
  double sqnr_db = 0;  // Infinite if no value would change.
  double clipped_fraction = 0;
};

// Estimated from the histograms. None without data, or without a histogram for
// each entry of `range`.
std::optional<Cost> EstimateCost(const Recipe& recipe, const Range& range, const Digest& digest);

}  // namespace calibrant
