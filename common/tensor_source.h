// A tensor that is read a part at a time, so that it need not fit in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

struct TensorSource {
  DType dtype = DType::kFloat32;
  Shape shape;

  // Fills `out` with whole elements, row-major and little-endian, from the byte
  // `offset` on. Offsets ascend, but start again at 0 if the tensor is resent.
  // Called by one thread at a time.
  std::function<absl::Status(int64_t offset, std::span<std::byte> out)> read;

  // Reads the memory of `view`, which must outlive the source.
  static TensorSource Of(const TensorView& view);

  int64_t bytes() const { return ElementCount(shape) * SizeOf(dtype); }
};

// Takes a tensor's bytes in the same manner.
using TensorSink = std::function<absl::Status(int64_t offset, std::span<const std::byte> data)>;

}  // namespace calibrant
