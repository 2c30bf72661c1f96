// A float32 buffer small enough to stay in the first-level cache.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd.h"
#include "kernels/tensor/slice.h"

namespace calibrant {

// Lets the float32 loops serve every type. float32 itself is never copied.
class Tile {
 public:
  static constexpr int64_t kSize = 2048;

  // Runs shorter than this are too short for vectors, and go by columns.
  static constexpr int64_t kShortRun = 64;

  explicit Tile(const Simd& simd) : simd_(simd) {}

  float* data() { return values_; }

  // The values of `slice`. Unless they are float32, at most kSize of them.
  const float* Read(const Slice& slice) {
    if (slice.dtype == DType::kFloat32) return static_cast<const float*>(slice.data);
    simd_.widen(slice.dtype, slice.data, slice.count, values_);
    return values_;
  }

  // Has `fill` produce as many values as `like` has, and leaves them at `out` in
  // its type.
  template <typename Fill>
  void Write(const Slice& like, void* out, Fill&& fill) {
    if (like.dtype == DType::kFloat32) return fill(static_cast<float*>(out));
    fill(values_);
    simd_.narrow(values_, like.count, like.dtype, out);
  }

 private:
  const Simd& simd_;
  alignas(64) float values_[kSize];
};

}  // namespace calibrant
