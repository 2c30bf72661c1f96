#include "kernels/summary/drift.h"

#include <algorithm>
#include <cmath>

namespace calibrant {
namespace {

double TotalOf(const WeightedHistogram& histogram) {
  double total = 0;
  histogram.ForEachBin([&](int /*bin*/, double count) { total += count; });
  return total;
}

}  // namespace

std::optional<double> KolmogorovSmirnov(const WeightedHistogram& a, const WeightedHistogram& b) {
  const double a_total = TotalOf(a);
  const double b_total = TotalOf(b);
  if (a_total == 0 || b_total == 0) return std::nullopt;
  WeightedHistogram difference;
  difference.Merge(a, 1 / a_total);
  difference.Merge(b, -1 / b_total);
  double gap = 0;
  double widest = 0;
  difference.ForEachBin(
      [&](int /*bin*/, double share) { widest = std::max(widest, std::abs(gap += share)); });
  return std::min(widest, 1.0);
}

WeightedHistogram AddedSince(const WeightedHistogram& earlier, const WeightedHistogram& later) {
  WeightedHistogram added = later;
  added.Merge(earlier, -1);
  bool holds_earlier = true;
  added.ForEachBin([&](int /*bin*/, double count) { holds_earlier = holds_earlier && count > 0; });
  return holds_earlier ? added : later;
}

}  // namespace calibrant
