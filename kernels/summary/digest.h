// A weighted sum of summaries: what a window shows to its readers.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/summary/histogram.h"
#include "kernels/summary/moments.h"
#include "kernels/summary/summary.h"

namespace calibrant {

// The statistics of a tensor or of one channel. The counts are unweighted, and
// the rest means nothing while `count` is 0.
struct WeightedMoments : Counts {
  double weight = 0;       // Of all values.
  double step_weight = 0;  // Of the steps that had a value.
  double mean = 0;
  double variance = 0;
  double min = 0;
  double max = 0;

  double std() const { return std::sqrt(variance); }
  bool operator==(const WeightedMoments&) const = default;
};

// With weights of 1, counts stay exact up to 2^53.
struct Digest {
  // How the extremes of several steps combine.
  enum class Extremes {
    kOverall,   // The least and the greatest.
    kAveraged,  // The weighted mean of each step's, widened to hold zero.
  };

  struct Options {
    Extremes extremes = Extremes::kOverall;
    bool histograms = true;  // Leaving them out is much faster.
  };

  WeightedMoments total;
  std::vector<WeightedMoments> channels;      // Empty until something is added.
  std::vector<WeightedHistogram> histograms;  // As in Summary.
  std::vector<TrialSums> trials;              // As in Summary, and weighted.

  bool extremes_bound_values = true;  // Averaged ones do not. Not encoded.

  // Adds one step. All that is added must have the same form.
  void Add(const Summary& step, double weight, Options options);
  void Add(const Digest& other, double weight, Options options);

  // All histograms as one.
  WeightedHistogram TotalHistogram() const;

  bool operator==(const Digest&) const = default;
};

}  // namespace calibrant
