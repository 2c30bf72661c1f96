// A digest is a weighted sum of the summaries of several steps. Reading a window gives one.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/summary/histogram.h"
#include "kernels/summary/moments.h"
#include "kernels/summary/summary.h"

namespace calibrant {

// The statistics of a tensor or of one channel. The counts are unweighted. The other fields mean
// nothing while `count` is 0.
struct WeightedMoments : Counts {
  double weight = 0;       // The total weight of the values.
  double step_weight = 0;  // The total weight of the steps that had a value.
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
    kAveraged,  // The weighted mean of each step's extremes, widened to hold zero.
  };

  struct Options {
    Extremes extremes = Extremes::kOverall;
    bool histograms = true;  // Leaving them out is much faster.
  };

  WeightedMoments total;
  std::vector<WeightedMoments> channels;      // Empty until something is added.
  std::vector<WeightedHistogram> histograms;  // None, one, or one for each channel.
  std::vector<TrialSums> trials;              // None, or the weighted sums of each trial.

  // False for averaged extremes, which some values may lie beyond. This field is not encoded.
  bool extremes_bound_values = true;

  // Adds one step's summary, or another digest. All that is added must have the same numbers of
  // channels and of histograms.
  void Add(const Summary& step, double weight, Options options);
  void Add(const Digest& other, double weight, Options options);

  // Returns the sum of all the histograms.
  WeightedHistogram TotalHistogram() const;

  bool operator==(const Digest&) const = default;
};

}  // namespace calibrant
