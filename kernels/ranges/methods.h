// The range methods that read the histogram. Each depends on the distribution
// alone, so equal summaries give equal bits. docs/ranges.md defines them.
#pragma once

#include <utility>

#include "kernels/ranges/distribution.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {

// These return a minimum and a maximum that are not yet final.
std::pair<double, double> PercentileRange(const Recipe& recipe, const Distribution& distribution);
std::pair<double, double> EntropyRange(const Recipe& recipe, const Distribution& distribution);

// For kMse and kSmoothL1.
std::pair<double, double> LeastLossRange(const Recipe& recipe, const Distribution& distribution);

}  // namespace calibrant
