// Fake quantization of one value, and its gradient. Every operation rounds on
// its own: this must be compiled without fused multiply-add.
#pragma once

#include <cmath>

#include "kernels/base/host_device.h"
#include "kernels/scalar/convert.h"

namespace calibrant {

// The levels of TensorFlow's FakeQuantWithMinMaxVars. The default is the grid
// of an all-zero range.
struct Grid {
  float lo = 0;     // The lowest level's value.
  float hi = 0;     // The highest level's value.
  float scale = 1;  // The distance between levels.
  float zero = 0;   // How many levels lie below zero.
};

// NaN stays NaN, and infinities saturate.
CALIBRANT_HOST_DEVICE inline float FakeQuantizeValue(float x, Grid grid) {
  if (IsNan(x)) return x;
  const float clamped = Lesser(Greater(x, grid.lo), grid.hi);
  return floorf(((clamped - grid.lo) / grid.scale - grid.zero) + 0.5F) * grid.scale;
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
// upstream gradient of a clipped value to the end that clipped it.
CALIBRANT_HOST_DEVICE inline float Backpropagate(float x, float upstream, Grid grid,
                                                 RangeGradient& range) {
  if (grid.lo == grid.hi || (grid.lo <= x && x <= grid.hi)) return upstream;
  if (x < grid.lo) range.min += upstream;
  if (x > grid.hi) range.max += upstream;
  return copysignf(0, upstream);  // TensorFlow multiplies by zero.
}

}  // namespace calibrant
