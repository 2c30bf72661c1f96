// Which positions of a tensor count: masks and sequence lengths.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

// Appends a byte for each element of `data`: 1 if it is not zero, and else 0.
void AppendNonZero(DType dtype, std::span<const std::byte> data, std::vector<uint8_t>& keep);

// A view of `mask` that has the tensor's `shape`. `axes` is the tensor axis of each mask axis, by
// default the leading ones. The shapes must match exactly on those: it never broadcasts by guess.
absl::StatusOr<TensorView> BroadcastMask(const TensorView& mask, const Shape& shape,
                                         std::vector<int> axes);

// Never as large as the tensor unless its mask is. Immutable.
class Selection {
 public:
  struct Mask {
    Shape shape;
    std::vector<uint8_t> keep;  // Row-major. Non-zero keeps.
  };

  struct Options {
    std::optional<Mask> mask;
    std::vector<int> mask_axes;    // The tensor axis of each mask axis. Default the leading ones.
    std::vector<int64_t> lengths;  // Each row's valid length, for [batch, time, ...].
    bool last_valid = false;       // Keep only each row's last valid position.

    bool KeepsAll() const { return !mask && mask_axes.empty() && lengths.empty() && !last_valid; }
  };

  // A position is kept if both the mask and the lengths keep it.
  static absl::StatusOr<Selection> Create(const Shape& shape, Options options);

  // Writes a byte, non-zero to keep, for each of `count` positions from `first`.
  void Expand(int64_t first, int64_t count, uint8_t* keep) const;

  // The same selection as at most two masks, each with the tensor axes that it covers.
  std::vector<std::pair<Mask, std::vector<int>>> AsMasks() const;

 private:
  Selection() = default;

  Shape shape_;
  Options options_;
  std::vector<int64_t> mask_strides_;  // For each tensor axis; 0 where the mask has none.
};

}  // namespace calibrant
