// What the moments say of values that lie too close together for the histogram to tell apart.
#pragma once

#include "kernels/ranges/distribution.h"
#include "kernels/summary/digest.h"

namespace calibrant {

// Whether all the values lie within a few adjacent bins, as timestamps and coordinates do.
// `distribution` needs a bin.
bool IsNarrow(const Distribution& distribution);

// Whether the values are the centres of their bins, as small whole numbers are. The histogram then
// loses nothing, however narrow it is.
bool LiesOnCentres(const Distribution& distribution, const WeightedMoments& moments);

// The beta distribution on [min, max] that has a given mean and variance. That one family holds an
// even spread, a bell, a skewed tail, and two piles on the ends.
class MomentFit {
 public:
  MomentFit(double min, double max, const WeightedMoments& moments);

  // The share of the values that are at most `x`.
  double ShareUpTo(double x) const;

  // The value in [lower, upper] that has `share` of that interval's values below it.
  double QuantileWithin(double lower, double upper, double share) const;

 private:
  double min_;
  double max_;
  double mean_;
  double std_;
  double alpha_ = 0;  // Both are 0 if all the values are equal.
  double beta_ = 0;
};

}  // namespace calibrant
