// Fake quantization in this process, with no server.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/quantize/codes.h"
#include "kernels/ranges/recipe.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

struct FakeQuantizeOptions {
  std::optional<int> axis;  // The channel axis, for a recipe by channel.
  bool codes = false;       // Also return the packed codes. Not for a CudaTensor.
};

struct FakeQuantized {
  Tensor values;               // Row-major. FakeQuantizeInto leaves it empty.
  std::optional<Range> range;  // None for an empty tensor, and for blocks other than NVFP4's.
  std::optional<Codes> codes;
};

// Gives what Client::Quantize would for a tensor's first batch: the range is the tensor's own.
// NoData if it needs one, and the tensor has no finite value. A large tensor is shared among the
// cores.
absl::StatusOr<FakeQuantized> FakeQuantize(const TensorView& tensor, const Recipe& recipe,
                                           const FakeQuantizeOptions& options = {});

// The caller's own arrays, which are in the same kind of memory as the tensor.
struct FakeQuantizeArrays {
  void* values = nullptr;      // Out, and row-major. It may be a row-major tensor's own data.
  uint8_t* clipped = nullptr;  // Out, for a block recipe: 1 for each value that was clipped.
  // For NVFP4: the largest magnitude in a range that the caller keeps, to use instead of its own.
  const float* tensor_peak = nullptr;
};

absl::StatusOr<FakeQuantized> FakeQuantizeInto(const TensorView& tensor, const Recipe& recipe,
                                               const FakeQuantizeArrays& arrays,
                                               const FakeQuantizeOptions& options = {});

// Queues the work on the stream of a row-major tensor. It waits for the GPU only to find a range,
// and a CUDA graph can capture a block recipe that needs none. Unavailable means that the arguments
// are sound, but that the tensor has to be quantized on the host.
absl::StatusOr<FakeQuantized> FakeQuantizeInto(const CudaTensor& tensor, const Recipe& recipe,
                                               const FakeQuantizeArrays& arrays,
                                               const FakeQuantizeOptions& options = {});

}  // namespace calibrant
