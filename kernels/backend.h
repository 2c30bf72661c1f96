// A back end runs the passes over a tensor's values on one processor: the CPU or a GPU.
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
  int64_t channels = 1;                    // How many channels its summary has.
  std::optional<HistogramMode> histogram;  // None if it is not summarized.
  bool quantize = false;
};

// The passes over one batch that arrives in parts. Having one object for the batch lets a GPU keep
// its work from one part to the next. Used by one thread at a time. It must not outlive its back
// end.
class BatchPass {
 public:
  virtual ~BatchPass() = default;

  // Adds a part to the batch's summary. The caller may reuse the part's memory on return.
  virtual absl::Status Summarize(const Slice& part, const Filter& filter) = 0;

  // Called once, after the last part.
  virtual absl::StatusOr<Summary> TakeSummary() = 0;

  // Quantizes the whole batch in place. If the batch is summarized, TakeSummary must come first.
  // The parts and their layout may differ from those that Summarize was given.
  virtual absl::Status FakeQuantize(std::span<const Slice> parts, std::span<const Grid> grids) = 0;
};

// Every back end gives exactly the counts, extremes, histograms and output bits of the scalar
// reference back end, except for the payload of a NaN. Sums agree up to rounding. Thread-safe.
// After an error the outputs are unspecified.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu" or "cuda:N".
  virtual std::string device() const = 0;

  // What runs the kernels: an instruction set, or a GPU's model.
  virtual std::string description() const = 0;

  // Begins the passes over one batch. By default they call Summarize and FakeQuantize on each part.
  virtual std::unique_ptr<BatchPass> Begin(const BatchSpec& spec);

  // Adds `slice` to `summary`, which has the layout's channel count.
  virtual absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) = 0;

  // Quantizes floating-point values. `grids` has a grid for each channel of the slice's layout, and
  // all of them have one rounding rule. `out` has the slice's type and count, and may be the
  // slice's own data.
  virtual absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) = 0;

  // The gradient of FakeQuantize. `upstream` and `out` have the slice's type and
  // count, and may be one array. Adds to `ranges`, which has an entry for each grid.
  virtual absl::Status Gradient(const Slice& slice, const void* upstream,
                                std::span<const Grid> grids, void* out,
                                std::span<RangeGradient> ranges) = 0;

  // Quantizes by a block recipe. The job's arrays are in host memory.
  virtual absl::Status QuantizeBlocks(const BlockJob& job) = 0;
};

}  // namespace calibrant
