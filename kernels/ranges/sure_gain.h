// Whether one grid beats another on the values themselves, and not only on their histogram.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/ranges/distribution.h"
#include "kernels/ranges/grid_loss.h"

namespace calibrant {

// Whether all the values could lie on the grid's levels, as far as the bins show.
inline bool MayBeLossless(const Distribution& distribution, const Grid& grid) {
  const auto has_level = [&](double lower, double upper) {
    const double level = NearestLevel((lower + upper) / 2, grid);
    const double slack = 0x1p-21 * std::abs(level);
    return lower - slack <= level && level <= upper + slack;
  };
  return has_level(distribution.min(), distribution.min()) &&
         has_level(distribution.max(), distribution.max()) &&
         std::ranges::all_of(distribution.bins(),
                             [&](const auto& bin) { return has_level(bin.lower, bin.upper); });
}

// How much less one grid costs than another. A bin's values may lie anywhere in it: each on its
// own, or together as a pile where the bin is denser than a neighbour.
struct Gain {
  double least = 0;  // With every bin's values where they do the most harm.
  double expected = 0;
  double variance = 0;

  // What is missed less than once in 30,000 times, if the bins are independent.
  double AlmostSure() const { return std::max(least, expected - 4 * std::sqrt(variance)); }
};

template <typename Loss>
Gain GainOver(const Grid& holder, const Grid& challenger, std::span<const Distribution::Bin> bins) {
  constexpr int kSamples = 8;
  const auto gain_at = [&](double x) {
    return Loss::Of(x - NearestLevel(x, holder)) - Loss::Of(x - NearestLevel(x, challenger));
  };
  Gain total = {.expected = GridLoss<Loss>(bins, holder) - GridLoss<Loss>(bins, challenger)};
  for (size_t i = 0; i < bins.size(); ++i) {
    const Distribution::Bin& bin = bins[i];
    double least =
        gain_at(std::clamp<double>(NearestLevel(bin.centre, holder), bin.lower, bin.upper));
    double mean = 0;
    double mean_square = 0;
    for (int sample = 0; sample < kSamples && bin.width() > 0; ++sample) {
      const double gain = gain_at(bin.lower + bin.width() * sample / (kSamples - 1));
      least = std::min(least, gain);
      mean += gain / kSamples;
      mean_square += gain * gain / kSamples;
    }
    const double pile = i == 0 || i + 1 == bins.size()
                            ? bin.weight
                            : std::max(bin.ExcessOver(bins[i - 1]), bin.ExcessOver(bins[i + 1]));
    total.least += bin.weight * least;
    total.variance += std::max(mean_square - mean * mean, 0.0) * (pile * pile + bin.weight - pile);
  }
  return total;
}

}  // namespace calibrant
