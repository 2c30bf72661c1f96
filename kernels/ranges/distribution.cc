#include "kernels/ranges/distribution.h"

#include <algorithm>

namespace calibrant {
namespace {

// Where `bin` meets the next. The outermost bins take all that saturates.
double UpperEdge(int bin) {
  if (bin == kMaxBin) return 0x1p128;
  if (bin < -kMaxBin) return -0x1p128;
  return (double{BinValue(bin)} + BinValue(bin + 1)) / 2;
}

// The share of a bin that lies below `x`, where its lower edge does.
double ShareBelow(const Distribution::Bin& bin, double x) {
  return x >= bin.upper ? 1 : (x - bin.lower) / (bin.upper - bin.lower);
}

}  // namespace

Distribution::Distribution(const WeightedHistogram& histogram, double min, double max) {
  const auto clamped = [&](double x) { return std::clamp(x, min, max); };
  double below = 0;
  histogram.ForEachBin([&](int bin, double weight) {
    bins_.push_back({clamped(bin == 0 ? 0 : UpperEdge(bin - 1)),
                     clamped(bin == 0 ? 0 : UpperEdge(bin)), clamped(BinValue(bin)), weight,
                     below});
    below += weight;
  });
}

std::span<const Distribution::Bin> Distribution::Below(double x) const {
  return {bins_.begin(), std::ranges::lower_bound(bins_, x, {}, &Bin::lower)};
}

std::span<const Distribution::Bin> Distribution::Above(double x) const {
  return {std::ranges::upper_bound(bins_, x, {}, &Bin::upper), bins_.end()};
}

double Distribution::WeightBelow(double x) const {
  const std::span<const Bin> bins = Below(x);
  return bins.empty() ? 0
                      : bins.back().weight_below + bins.back().weight * ShareBelow(bins.back(), x);
}

double Distribution::WeightAbove(double x) const {
  const std::span<const Bin> bins = Above(x);
  if (bins.empty()) return 0;
  const Bin& first = bins.front();
  return total() - first.weight_below - (x > first.lower ? first.weight * ShareBelow(first, x) : 0);
}

}  // namespace calibrant
