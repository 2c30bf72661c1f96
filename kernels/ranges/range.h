// From statistics to a range, from a range to grids, and what those would cost.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "kernels/ranges/recipe.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// Makes one channel's histogram, so that those of thousands need not all be in memory. Returning
// none abandons the work, whose result is then none too.
using ChannelHistograms = std::function<std::optional<WeightedHistogram>(int64_t channel)>;

// The range of a valid recipe that has passed CheckChannels with this count, or
// none if it has no range, or needs data and `digest` has none. The histograms that the recipe
// needs are in `digest`, or for a range by channel may come from `by_channel`.
// A channel without data gets [0, 0].
std::optional<Range> FindRange(const Recipe& recipe, const Digest& digest, int64_t channel_count,
                               const ChannelHistograms& by_channel = nullptr);

// One grid for each entry of `range`, for a recipe without blocks and a tensor of `dtype`.
std::vector<Grid> GridsOf(const Recipe& recipe, const Range& range, DType dtype = DType::kFloat32);

// FindRange gives the scales and zero points for float32. These are for a tensor of `dtype`.
Range ForType(const Recipe& recipe, Range range, DType dtype);

struct Cost {
  double sqnr_db = 0;  // Infinite if no value would change.
  double clipped_fraction = 0;
};

// Estimated from the histograms. None without data, without a histogram for each entry of `range`,
// and for a block recipe, since a histogram forgets which values share a block.
std::optional<Cost> EstimateCost(const Recipe& recipe, const Range& range, const Digest& digest,
                                 const ChannelHistograms& by_channel = nullptr);

}  // namespace calibrant
