// Losses of an error d. Each has its integral from 0, for searches that
// integrate over a histogram's bins.
#pragma once

#include <algorithm>
#include <cmath>

namespace calibrant {

struct SquaredLoss {
  static double Of(double d) { return d * d; }
  static double Integral(double d) { return d * d * d * (1.0 / 3); }
};

// Quadratic up to 1, and linear beyond.
struct SmoothL1Loss {
  template <typename T>
  static T Of(T d) {
    const T size = std::abs(d);
    return size < 1 ? size * size / 2 : size - T{0.5};
  }

  static double Integral(double d) {
    const double near = std::min(std::abs(d), 1.0);
    const double far = std::abs(d) - near;
    return std::copysign(near * near * near * (1.0 / 6) + far * (far + 1) / 2, d);
  }
};

}  // namespace calibrant
