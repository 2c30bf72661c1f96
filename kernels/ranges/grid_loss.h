// What a grid costs a distribution, integrated over each bin.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/ranges/distribution.h"
#include "kernels/scalar/quantize.h"

namespace calibrant {

inline float NearestLevel(double x, const Grid& grid) {
  return FakeQuantizeValue(static_cast<float>(std::clamp(x, -0x1p127, 0x1p127)), grid);
}

// The values lo·scale to hi·scale, for whole numbers lo and hi.
struct Lattice {
  double scale;
  double lo;
  double hi;

  // Of an integer grid.
  static Lattice Of(const Grid& grid) {
    if (grid.rule != Rule::kTensorFlow) return {grid.scale, grid.lo, grid.hi};
    return {grid.scale, std::rint(double{grid.lo} / grid.scale),
            std::rint(double{grid.hi} / grid.scale)};
  }
};

// The error repeats from level to level, so its integral up to any point is some
// whole periods and a remainder.
template <typename Loss>
double LatticeLoss(std::span<const Distribution::Bin> bins, const Lattice& lattice) {
  const double inverse = 1 / lattice.scale;
  const double period = 2 * Loss::Integral(lattice.scale / 2);
  const auto level_at = [&](double x) {
    constexpr double kRounder = 0x1.8p52;  // Faster than rint, where that is a call.
    return (std::clamp(x * inverse, lattice.lo, lattice.hi) + kRounder) - kRounder;
  };
  double loss = 0;
  for (const Distribution::Bin& bin : bins) {
    const double first = level_at(bin.lower);
    const double last = level_at(bin.upper);
    const double from = bin.lower - first * lattice.scale;
    const double to = bin.upper - last * lattice.scale;
    const double width = bin.upper - bin.lower;
    loss +=
        bin.weight *
        (width > 0 ? ((last - first) * period + Loss::Integral(to) - Loss::Integral(from)) / width
                   : Loss::Of(from));
  }
  return loss;
}

template <typename Loss>
double GridLoss(std::span<const Distribution::Bin> bins, const Grid& grid) {
  if (!IsFp8(grid.rule)) return LatticeLoss<Loss>(bins, Lattice::Of(grid));
  // FP8's steps are at least eight bins wide, so two-point Gaussian quadrature is
  // exact on most bins.
  double loss = 0;
  for (const Distribution::Bin& bin : bins) {
    for (const double share : {0.2113248654051871, 0.7886751345948129}) {
      const double x = bin.lower + (bin.upper - bin.lower) * share;
      loss += bin.weight / 2 * Loss::Of(x - NearestLevel(x, grid));
    }
  }
  return loss;
}

}  // namespace calibrant
