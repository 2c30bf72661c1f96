// How far a tensor's values have moved.
#pragma once

#include <optional>

#include "kernels/summary/histogram.h"

namespace calibrant {

// The Kolmogorov-Smirnov distance, from 0 to 1. None if either is empty.
std::optional<double> KolmogorovSmirnov(const WeightedHistogram& a, const WeightedHistogram& b);

// What was added to `earlier` to give `later`, exactly. All of `later` if it
// does not hold `earlier`, as when its name was deleted and made anew.
WeightedHistogram AddedSince(const WeightedHistogram& earlier, const WeightedHistogram& later);

}  // namespace calibrant
