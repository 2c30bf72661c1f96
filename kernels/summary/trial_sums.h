// What a trial has measured.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/base/host_device.h"

namespace calibrant {

// A trial is a recipe that is tried on each batch while the batch is observed. Its sums are over
// the values that the statistics count, except for values that quantizing made NaN or infinite.
struct TrialSums {
  double count = 0;
  double signal = 0;  // Of x^2.
  double noise = 0;   // Of (quantized - x)^2.
  double bits = 0;    // What the values would take, with their share of the scales.

  // Adds a value `x` that the statistics count. The caller must add to `bits` itself.
  CALIBRANT_HOST_DEVICE void Add(float x, float quantized) {
    if (!(fabsf(quantized) < INFINITY)) return;
    const double error = double{quantized} - x;
    count += 1;
    signal += double{x} * x;
    noise += error * error;
  }

  CALIBRANT_HOST_DEVICE void Merge(const TrialSums& other, double weight = 1) {
    count += weight * other.count;
    signal += weight * other.signal;
    noise += weight * other.noise;
    bits += weight * other.bits;
  }

  bool operator==(const TrialSums&) const = default;
};

// Each vector has an entry for every trial of one tensor, or is empty if no trial was measured.
inline void MergeTrials(std::vector<TrialSums>& into, const std::vector<TrialSums>& from,
                        double weight = 1) {
  if (into.size() < from.size()) into.resize(from.size());
  for (size_t i = 0; i < from.size(); ++i) into[i].Merge(from[i], weight);
}

}  // namespace calibrant
