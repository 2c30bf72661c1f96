// What the moments say of values that lie too close together for the histogram to tell apart.
#pragma once

#include <optional>

#include "kernels/summary/digest.h"

namespace calibrant {

// Undoes the merging of `part` into `all`, which has more weight. The extremes stay those of `all`.
WeightedMoments Without(WeightedMoments all, const WeightedMoments& part);

// The beta distribution that has the extremes, the mean and the variance of some values. That one
// family holds an even spread, a bell, a skewed tail, and two piles on the ends.
class MomentFit {
 public:
  // Of the values that are not zero, since zero often stands for "unknown". None unless they all
  // lie within a few adjacent bins, as timestamps and coordinates do.
  static std::optional<MomentFit> OfNarrow(const Digest& digest);

  // Whether the values are the centres of their bins, as small whole numbers are. The histogram
  // then loses nothing, and the fit is not needed.
  bool lies_on_centres() const { return lies_on_centres_; }

  double share() const { return share_; }  // Of the digest's weight.
  double min() const { return min_; }
  double max() const { return max_; }
  double mean() const { return mean_; }
  double std() const { return std_; }

  // The data since a snapshot has no extremes of its own. An end that it shares with the `earlier`
  // data is only a bound, so this moves it in, to as many standard deviations away as it was then.
  MomentFit WithEndsLike(const MomentFit& earlier) const;

  // The share of the fitted values that are at most `x`.
  double ShareUpTo(double x) const;

  // The value in [lower, upper] that has `share` of that interval's values below it.
  double QuantileWithin(double lower, double upper, double share) const;

 private:
  MomentFit(double min, double max, const WeightedMoments& moments);

  double min_;
  double max_;
  double mean_;
  double std_;
  double alpha_ = 0;  // Both are 0 if all the values are equal.
  double beta_ = 0;
  double share_ = 1;
  bool lies_on_centres_ = false;
};

}  // namespace calibrant
