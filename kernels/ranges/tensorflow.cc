#include "kernels/ranges/tensorflow.h"

#include <algorithm>
#include <cmath>

namespace calibrant::tensorflow {

NudgedRange Nudge(float min, float max, Levels levels) {
  const float qmin = levels.narrow_range ? 1 : 0;
  const auto qmax = static_cast<float>((1 << levels.bits) - 1);
  if (min == max) return {.zero_point = static_cast<int32_t>(qmin)};

  const float scale = (max - min) / (qmax - qmin);
  const float inverse_scale = (qmax - qmin) / (max - min);  // Not always 1 / scale.
  const float zero_point = std::round(std::clamp(qmin - min / scale, qmin, qmax));
  const float lo = (qmin - zero_point) * scale;
  const float hi = (qmax - zero_point) * scale;
  return {.grid = {lo, hi, scale, std::floor(-lo * inverse_scale + 0.5F)},
          .zero_point = static_cast<int32_t>(zero_point)};
}

float SymmetricRatio(Levels levels) {
  const auto count = static_cast<float>(1 << levels.bits);
  return levels.narrow_range ? -1 : -(count - 2) / count;
}

}  // namespace calibrant::tensorflow
