// Fake quantization of one value, and its gradient. Every operation rounds on
// its own: this must be compiled without fused multiply-add.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/base/host_device.h"
#include "kernels/scalar/minifloat.h"

namespace calibrant {

// Whose arithmetic takes a value to its level. The "compressed" ones are compressed-tensors'.
enum class Rule {
  kTensorFlow,
  kPyTorch,
  kOnnx,
  kCompressedInt,
  kFp8E4M3,
  kFp8E5M2,
  kCompressedFp8,
};

// The levels that values are rounded to.
struct Grid {
  // The ends. TensorFlow clamps values, and the others clamp multiples of the
  // scale, so that is what these are.
  float lo = 0;
  float hi = 0;
  float scale = 1;
  // TensorFlow: how many levels lie below zero. PyTorch: 1 / scale. Compressed: the zero point.
  float extra = 0;
  Rule rule = Rule::kTensorFlow;
  DType precision = DType::kFloat32;  // The compressed rules round each step to this type.
};

CALIBRANT_HOST_DEVICE constexpr bool IsFp8(Rule rule) { return rule >= Rule::kFp8E4M3; }

CALIBRANT_HOST_DEVICE constexpr Minifloat Fp8FormatOf(Rule rule) {
  return rule == Rule::kFp8E5M2 ? E5M2() : E4M3();
}

// What the rule compares with the grid's ends.
CALIBRANT_HOST_DEVICE inline float Unclamped(float x, const Grid& grid) {
  switch (grid.rule) {
    case Rule::kTensorFlow: return x;
    case Rule::kPyTorch: return rintf(x * grid.extra);
    case Rule::kOnnx: return rintf(x / grid.scale);
    case Rule::kCompressedInt: {
      const float quotient = RoundTo(grid.precision, x / grid.scale);
      return rintf(RoundTo(grid.precision, quotient + grid.extra)) - grid.extra;
    }
    case Rule::kCompressedFp8: return RoundTo(grid.precision, x / grid.scale) + 0.0F;
    default: return x / grid.scale;
  }
}

struct PlainDivision {
  CALIBRANT_HOST_DEVICE float operator()(float a, float b) const { return a / b; }
};

// NaN stays NaN, and infinities saturate. TensorFlow's rule divides a distance within the grid by
// its scale, and `divide` may be a faster way to that quotient.
template <typename Divide = PlainDivision>
CALIBRANT_HOST_DEVICE float FakeQuantizeValue(float x, const Grid& grid, Divide divide = {}) {
  if (IsNan(x)) return x;
  const float clamped = Lesser(Greater(Unclamped(x, grid), grid.lo), grid.hi);
  switch (grid.rule) {
    case Rule::kTensorFlow:
      return floorf((divide(clamped - grid.lo, grid.scale) - grid.extra) + 0.5F) * grid.scale;
    case Rule::kPyTorch:
    case Rule::kOnnx: return (clamped + 0.0F) * grid.scale;  // An integer has no -0.
    case Rule::kCompressedInt: return clamped * grid.scale;
    default: return RoundTo(Fp8FormatOf(grid.rule), clamped) * grid.scale;
  }
}

CALIBRANT_HOST_DEVICE inline bool IsClipped(float x, const Grid& grid) {
  const float unclamped = Unclamped(x, grid);
  return unclamped < grid.lo || unclamped > grid.hi;
}

// The gradients of a range's two ends.
struct RangeGradient {
  double min = 0;
  double max = 0;

  CALIBRANT_HOST_DEVICE void operator+=(RangeGradient other) {
    min += other.min;
    max += other.max;
  }
};

// The straight-through estimator. Returns the gradient of `x`, and adds the
// upstream gradient of a clipped value to the end that clipped it. TensorFlow's
// all-zero range passes everything.
CALIBRANT_HOST_DEVICE inline float Backpropagate(float x, float upstream, const Grid& grid,
                                                 RangeGradient& range) {
  const float unclamped = Unclamped(x, grid);
  if (grid.lo == grid.hi || (grid.lo <= unclamped && unclamped <= grid.hi)) return upstream;
  if (unclamped < grid.lo) range.min += upstream;
  if (unclamped > grid.hi) range.max += upstream;
  return copysignf(0, upstream);  // The frameworks multiply by zero.
}

}  // namespace calibrant
