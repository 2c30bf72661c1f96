// How far a tensor's values have moved.
#pragma once

#include <optional>

#include "kernels/summary/digest.h"

namespace calibrant {

struct Drift {
  double distance = 0;        // Kolmogorov and Smirnov's, from 0 to 1.
  bool from_moments = false;  // It is an estimate, because the histograms are too coarse.
};

// From the earlier values `a` to the later ones `b`. None if either has no data or no histogram.
std::optional<Drift> DriftBetween(const Digest& a, const Digest& b);

// What was added to `earlier` to give `later`, as one channel, and with the extremes of `later`.
// Its histogram is exact. It is all of `later` if that does not hold `earlier`, as when its name
// was deleted and made anew.
Digest AddedSince(const Digest& earlier, const Digest& later);

}  // namespace calibrant
