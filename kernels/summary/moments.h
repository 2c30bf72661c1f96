// Counts, extremes, mean and spread of some values.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/scalar/classify.h"

namespace calibrant {

struct Counts {
  int64_t count = 0;  // Values in the statistics.
  int64_t nan_count = 0;
  int64_t inf_count = 0;
  int64_t excluded_count = 0;

  // Returns the number of values of all four kinds.
  int64_t total() const { return count + nan_count + inf_count + excluded_count; }

  void Tally(ValueKind kind) {
    count += kind == ValueKind::kCounted;
    nan_count += kind == ValueKind::kNan;
    inf_count += kind == ValueKind::kInfinite;
    excluded_count += kind == ValueKind::kExcluded;
  }

  CALIBRANT_HOST_DEVICE void Merge(const Counts& other) {
    count += other.count;
    nan_count += other.nan_count;
    inf_count += other.inf_count;
    excluded_count += other.excluded_count;
  }

  bool operator==(const Counts&) const = default;
};

// The sums that a kernel gathers over some values. `shift` is one of the values. Subtracting it
// bounds the cancellation in the variance by the number of values, however far the data is from 0.
struct ShiftedSums {
  float shift;
  float min;
  float max;
  double sum;      // Of x - shift.
  double squares;  // Of (x - shift)^2.

  // Adds the sums of `n` other values, by moving them to this shift.
  CALIBRANT_HOST_DEVICE void Merge(double n, const ShiftedSums& other) {
    const double move = double{other.shift} - shift;
    min = Lesser(min, other.min);
    max = Greater(max, other.max);
    sum += other.sum + n * move;
    squares += other.squares + move * (2 * other.sum + n * move);
  }
};

// Counts and extremes merge exactly. `mean` and `m2` merge up to rounding.
struct Moments : Counts {
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
  double mean = 0;
  double m2 = 0;  // The sum of squared distances from the mean.

  // Adds `n` counted values, at least one.
  CALIBRANT_HOST_DEVICE void Add(int64_t n, const ShiftedSums& sums) {
    const double offset = sums.sum / static_cast<double>(n);
    // Adding 0 turns -0 into 0, which keeps the extremes free of order.
    Merge({{.count = n},
           sums.min + 0.0F,
           sums.max + 0.0F,
           sums.shift + offset,
           Greater(sums.squares - sums.sum * offset, 0.0)});
  }

  // Chan, Golub and LeVeque's pairwise update. The extremes of no values are not
  // read, so a GPU can start from zeroed memory.
  CALIBRANT_HOST_DEVICE void Merge(const Moments& other) {
    if (other.count > 0) {
      const double share =
          static_cast<double>(other.count) / static_cast<double>(count + other.count);
      const double delta = other.mean - mean;
      mean += delta * share;
      m2 += other.m2 + delta * delta * static_cast<double>(count) * share;
      min = count > 0 ? Lesser(min, other.min) : other.min;
      max = count > 0 ? Greater(max, other.max) : other.max;
    }
    Counts::Merge(other);
  }

  bool operator==(const Moments&) const = default;
};

}  // namespace calibrant
