// Where a bin's values lie within it. At 8 bits a bin is as wide as a step, so a pile of equal
// values can cost nothing or three times what an even spread costs.
#pragma once

#include <optional>

#include "kernels/ranges/distribution.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// The values themselves, as bins with little or no width, if the summary shows them beyond
// reasonable doubt: they are bfloat16 numbers, or lie on an even grid as pixels do.
std::optional<Distribution> ExactValues(const Distribution& even, const WeightedMoments& moments);

// The best guess: the exact values, a bell if a few bins hold everything, or else an even spread
// with piles where a clamp has left them on the extremes.
Distribution LikeliestValues(const Distribution& even, const WeightedMoments& moments);

}  // namespace calibrant
