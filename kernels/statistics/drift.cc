#include "kernels/statistics/drift.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/statistics/moment_fit.h"

namespace calibrant {
namespace {

double TotalOf(const WeightedHistogram& histogram) {
  double total = 0;
  histogram.ForEachBin([&](int /*bin*/, double count) { total += count; });
  return total;
}

// It is exact at the edges of the bins, and so never more than the true distance.
double DistanceOfHistograms(const WeightedHistogram& a, const WeightedHistogram& b) {
  WeightedHistogram difference;
  difference.Merge(a, 1 / TotalOf(a));
  difference.Merge(b, -1 / TotalOf(b));
  double gap = 0;
  double widest = 0;
  difference.ForEachBin(
      [&](int /*bin*/, double share) { widest = std::max(widest, std::abs(gap += share)); });
  return std::min(widest, 1.0);
}

// Both fits span [min, max], so that equal moments give no distance.
double DistanceOfMoments(const WeightedMoments& a, const WeightedMoments& b, double min,
                         double max) {
  constexpr int kPointsInStd = 8;
  const MomentFit first(min, max, a);
  const MomentFit second(min, max, b);
  // A fit's pile lies just inside its end, so the ends themselves are not compared.
  const auto gap_at = [&](double x) {
    return min < x && x < max ? std::abs(first.ShareUpTo(x) - second.ShareUpTo(x)) : 0;
  };
  double widest = gap_at((a.mean + b.mean) / 2);
  for (int i = -4 * kPointsInStd; i <= 4 * kPointsInStd; ++i) {
    const double reach = static_cast<double>(i) / kPointsInStd;
    widest = std::max({widest, gap_at(a.mean + reach * a.std()), gap_at(b.mean + reach * b.std())});
  }
  return std::min(widest, 1.0);
}

// Undoes the merging of `part` into `all`, which has more values.
WeightedMoments Without(WeightedMoments all, const WeightedMoments& part) {
  all.count -= part.count;
  all.weight -= part.weight;
  const double ratio = part.weight / all.weight;
  const double shift = all.mean - part.mean;
  all.mean += shift * ratio;
  all.variance += ratio * (all.variance - part.variance - shift * shift * (1 + ratio));
  all.variance = std::max(all.variance, 0.0);
  return all;
}

}  // namespace

std::optional<Drift> DriftBetween(const Digest& a, const Digest& b) {
  const Distribution first = Distribution::Of(a);
  const Distribution second = Distribution::Of(b);
  if (first.bins().empty() || second.bins().empty()) return std::nullopt;
  const double seen = DistanceOfHistograms(a.TotalHistogram(), b.TotalHistogram());
  if (seen == 1 || !IsNarrow(first) || !IsNarrow(second) ||
      (LiesOnCentres(first, a.total) && LiesOnCentres(second, b.total))) {
    return Drift{seen};
  }
  const double estimated = DistanceOfMoments(a.total, b.total, std::min(first.min(), second.min()),
                                             std::max(first.max(), second.max()));
  return Drift{std::max(seen, estimated), /*from_moments=*/estimated >= seen};
}

Digest AddedSince(const Digest& earlier, const Digest& later) {
  WeightedHistogram added = later.TotalHistogram();
  added.Merge(earlier.TotalHistogram(), -1);
  bool holds_earlier = true;
  added.ForEachBin([&](int /*bin*/, double count) { holds_earlier = holds_earlier && count > 0; });
  if (!holds_earlier) return later;
  if (later.total.count <= earlier.total.count) return {};
  return {.total = Without(later.total, earlier.total), .histograms = {std::move(added)}};
}

}  // namespace calibrant
