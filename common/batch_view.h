// A batch that is still in its owner's memory, on the host or on GPUs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/settings.h"
#include "kernels/tensor/selection.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

struct BatchView {
  TensorView values;
  std::optional<int> axis;  // Default that of the settings.
  std::optional<TensorView> mask;
  Selection::Options selection;  // Without its mask.

  // Checks the views' shapes and the axis against `settings`. Returns the channel axis from 0.
  absl::StatusOr<std::optional<int>> ChannelAxis(const Settings& settings) const;

  // None if every position is kept. The mask must be in host memory.
  absl::StatusOr<std::optional<Selection>> ToSelection() const;
};

// A batch whose values are in GPU memory. Its mask may be there too, if it is on every shard's GPU
// and ready on their streams.
struct CudaBatchView {
  // A box of the tensor.
  struct Shard {
    CudaTensor tensor;
    Shape origin;  // The coordinates of its first value. Empty for all zeros.
  };

  BatchView whole;            // Only the type and the shape of its values are read.
  std::vector<Shard> shards;  // They cover the tensor once.

  // If it is not null, it is kept until the GPUs have read the batch.
  std::shared_ptr<const void> owner;
};

// A host tensor below this size is sent sooner than it is summarized.
inline constexpr int64_t kLeastSummarizedBytes = 128 << 10;

// About how long the encoded summary of a batch is. `axis` is the batch's own, if it has one.
int64_t UsualSummaryBytes(const Shape& shape, std::optional<int> axis, const Settings& settings);

// Whether summarizing a host batch costs its client less than sending it.
bool IsWorthSummarizing(const Shape& shape, DType dtype, std::optional<int> axis,
                        const Settings& settings);

}  // namespace calibrant
