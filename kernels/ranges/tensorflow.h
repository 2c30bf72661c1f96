// The integer arithmetic of TensorFlow's FakeQuantWithMinMaxVars, bit for bit.
#pragma once

#include <cstdint>

#include "kernels/scalar/quantize.h"

namespace calibrant::tensorflow {

struct Levels {
  int bits = 8;
  bool narrow_range = false;
};

struct NudgedRange {
  Grid grid;
  int32_t zero_point = 0;
};

// Slides [min, max] until zero is one of the levels. Needs min < max, or both
// zero.
NudgedRange Nudge(float min, float max, Levels levels);

// max / min of a symmetric range, between -1 and 0.
float SymmetricRatio(Levels levels);

}  // namespace calibrant::tensorflow
