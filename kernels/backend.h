// The passes over a tensor's values, on some processor.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/blocks/job.h"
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

// What is to be done with a batch that arrives in parts.
struct BatchSpec {
  int64_t bytes = 0;
  int64_t channels = 1;                    // Of its summary.
  std::optional<HistogramMode> histogram;  // None if it is not summarized.
  bool quantize = false;
};

// The passes over one batch, which let a GPU keep its work from one part to the next. Used by one
// thread at a time. It must not outlive its back end.
class BatchPass {
 public:
  virtual ~BatchPass() = default;

  // Adds a part to the batch's summary. The part's memory is free again on return.
  virtual absl::Status Summarize(const Slice& part, const Filter& filter) = 0;

  // Called once, after the last part.
  virtual absl::StatusOr<Summary> TakeSummary() = 0;

  // Quantizes the whole batch in place, after its summary, if it has one, was taken. It may be cut
  // into other parts than before, and have another layout.
  virtual absl::Status FakeQuantize(std::span<const Slice> parts, std::span<const Grid> grids) = 0;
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

  // By default a batch's passes are those below, on each part.
  virtual std::unique_ptr<BatchPass> Begin(const BatchSpec& spec);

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

  // The job's arrays are in host memory.
  virtual absl::Status QuantizeBlocks(const BlockJob& job) = 0;
};

}  // namespace calibrant
