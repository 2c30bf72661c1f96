// The range methods that read the histogram. Each depends on the distribution
// alone, so equal summaries give equal bits. docs/ranges.md defines them.
#pragma once

#include <utility>

#include "kernels/ranges/distribution.h"
#include "kernels/ranges/recipe.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// These return a minimum and a maximum that are not yet final.
std::pair<double, double> PercentileRange(const Recipe& recipe, const Distribution& distribution);
std::pair<double, double> EntropyRange(const Recipe& recipe, const Distribution& distribution);

// For kMse and kSmoothL1. The mean and the variance serve only to confirm a guess at the exact
// values, with a margin far wider than what the order of merging changes.
std::pair<double, double> LeastLossRange(const Recipe& recipe, const Distribution& distribution,
                                         const WeightedMoments& moments);

}  // namespace calibrant
