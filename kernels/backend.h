// The three passes over a tensor's values, on some processor.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "kernels/scalar/classify.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/summary.h"
#include "kernels/tensor/selection.h"
#include "kernels/tensor/slice.h"

namespace calibrant {

// Which values of a slice are summarized.
struct Filter {
  const Selection* selection = nullptr;  // Null keeps every position.
  ValidRange valid_range;
};

// Every back end gives the reference's counts, extremes, histograms and output
// bits (but for NaN's payload), and its sums to rounding. Thread-safe. After an
// error the outputs are unspecified.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu" or "cuda:N".
  virtual std::string device() const = 0;

  // What runs the kernels: an instruction set, or a GPU's model.
  virtual std::string description() const = 0;

  // Adds `slice` to `summary`, which has the layout's channel count.
  virtual absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) = 0;

  // Quantizes floating-point values with a grid for each of the layout's
  // channels, all of one rule. `out` has the slice's type and count, and may be its data.
  virtual absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) = 0;

  // The gradient of FakeQuantize. `upstream` and `out` have the slice's type and
  // count, and may be one array. Adds to `ranges`, which has an entry for each grid.
  virtual absl::Status Gradient(const Slice& slice, const void* upstream,
                                std::span<const Grid> grids, void* out,
                                std::span<RangeGradient> ranges) = 0;
};

}  // namespace calibrant
