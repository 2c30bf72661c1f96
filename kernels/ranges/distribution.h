// A histogram read as a distribution: each bin's values lie evenly across it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/summary/digest.h"

namespace calibrant {

class Distribution {
 public:
  struct Bin {
    double lower;  // Equal to `upper` for zero's bin, and where the extremes say so.
    double upper;
    double centre;
    double weight;
    double weight_below;  // Of all earlier bins.

    double width() const { return upper - lower; }
    bool Holds(double x) const { return lower <= x && x <= upper; }

    // The weight beyond what it would have at the density of the bin next to it.
    double ExcessOver(const Bin& neighbour) const;
  };

  // Bins are clamped to [min, max].
  Distribution(const WeightedHistogram& histogram, double min, double max);

  // Of a digest or one of its channels. Under decay, the tails that have faded are left out.
  static Distribution Of(const WeightedHistogram& histogram, const WeightedMoments& moments,
                         bool extremes_bound_values);
  static Distribution Of(const Digest& digest) {
    return Of(digest.TotalHistogram(), digest.total, digest.extremes_bound_values);
  }

  // `bins` is ascending, and their `weight_below` is set here.
  explicit Distribution(std::vector<Bin> bins);

  // Ascending. The rest of the class needs at least one.
  std::span<const Bin> bins() const { return bins_; }

  double min() const { return bins_.front().lower; }
  double max() const { return bins_.back().upper; }
  double total() const { return bins_.back().weight_below + bins_.back().weight; }

  // The bins that reach below `x`, and those that reach above it.
  std::span<const Bin> Below(double x) const;
  std::span<const Bin> Above(double x) const;

  // The weight of the values that are less than `x`, and of those greater.
  double WeightBelow(double x) const;
  double WeightAbove(double x) const;

 private:
  std::vector<Bin> bins_;
};

}  // namespace calibrant
