#include "kernels/ranges/distribution.h"

#include <algorithm>
#include <cfloat>
#include <utility>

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

std::vector<Distribution::Bin> ClampedBins(const WeightedHistogram& histogram, double min,
                                           double max) {
  const auto clamped = [&](double x) { return std::clamp(x, min, max); };
  std::vector<Distribution::Bin> bins;
  histogram.ForEachBin([&](int bin, double weight) {
    bins.push_back({clamped(bin == 0 ? 0 : UpperEdge(bin - 1)),
                    clamped(bin == 0 ? 0 : UpperEdge(bin)), clamped(BinValue(bin)), weight});
  });
  return bins;
}

// Decay never takes a count quite to zero, so an old outlier would bound the
// distribution for ever. A tail goes once it weighs less than half a value.
WeightedHistogram WithoutFadedTails(const WeightedHistogram& histogram) {
  double total = 0;
  histogram.ForEachBin([&](int /*bin*/, double weight) { total += weight; });
  const double faded = std::min(0.5, total / 1000);
  WeightedHistogram kept;
  double below = 0;
  histogram.ForEachBin([&](int bin, double weight) {
    if (below + weight >= faded && total - below >= faded) kept.Add(bin, weight);
    below += weight;
  });
  return kept;
}

}  // namespace

double Distribution::Bin::ExcessOver(const Bin& neighbour) const {
  const bool touches = neighbour.upper == lower || neighbour.lower == upper;
  if (!touches || neighbour.width() == 0) return weight;
  return std::max(weight - neighbour.weight * width() / neighbour.width(), 0.0);
}

Distribution::Distribution(const WeightedHistogram& histogram, double min, double max)
    : Distribution(ClampedBins(histogram, min, max)) {}

Distribution Distribution::Of(const WeightedHistogram& histogram, const WeightedMoments& moments,
                              bool extremes_bound_values) {
  if (extremes_bound_values) return {histogram, moments.min, moments.max};
  return {WithoutFadedTails(histogram), -FLT_MAX, FLT_MAX};
}

Distribution::Distribution(std::vector<Bin> bins) : bins_(std::move(bins)) {
  double below = 0;
  for (Bin& bin : bins_) bin.weight_below = std::exchange(below, below + bin.weight);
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
