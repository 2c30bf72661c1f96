// The few figures by which a step's values are judged and drawn.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "kernels/summary/summary.h"

namespace calibrant {

// The statistics of some finite values. Every field is finite, and is 0 while there are no values.
struct Spread {
  static Spread Of(const Moments& values);

  void Merge(const Spread& other);
  bool IsSound() const;

  double rms() const { return std::sqrt(double{mean} * mean + double{std} * std); }
  double peak() const { return std::max(-min, max); }

  bool operator==(const Spread&) const = default;

  float count = 0;
  float mean = 0;
  float std = 0;
  float min = 0;
  float max = 0;
};

// The shape of a distribution, for the history by step.
struct BatchProfile {
  static constexpr std::array<double, 5> kShares = {0.01, 0.25, 0.5, 0.75, 0.99};

  // Returns none unless the summary has finite values, and a single histogram of them all.
  static std::optional<BatchProfile> Of(const Summary& summary, const Moments& total);

  // Makes each figure the weighted mean of this profile's and `other`'s. `other` has the weight
  // `share`, from 0 to 1.
  void Blend(const BatchProfile& other, double share);

  bool operator==(const BatchProfile&) const = default;

  float zero_share = 0;
  std::array<float, kShares.size()> quantiles = {};
};

}  // namespace calibrant
