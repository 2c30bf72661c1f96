// From the ends of a range to a grid, bit for bit as each framework does it.
// docs/ranges.md has the formulas.
#pragma once

#include <cstdint>

#include "kernels/ranges/recipe.h"
#include "kernels/scalar/quantize.h"

namespace calibrant {

// Beyond this, the scale or its inverse overflows and every output is NaN.
inline constexpr float kGreatestEnd = 0x1p126F;

struct Ends {
  float min = 0;
  float max = 0;
};

struct Quantizer {
  Grid grid;
  int32_t zero_point = 0;
};

// The final ends for a range that a method has found: holding zero, symmetric if
// the recipe is, and neither too wide nor too narrow to compute with.
Ends FinalEnds(const Recipe& recipe, double min, double max);

// Likewise for a fixed range, which TensorFlow takes as it is.
Ends FinalFixedEnds(const Recipe& recipe, float min, float max);

// `ends` must be final, and the recipe has no blocks. Only compressed-tensors' grids depend on the
// tensor's type.
Quantizer QuantizerOf(const Recipe& recipe, Ends ends, DType dtype = DType::kFloat32);

}  // namespace calibrant
