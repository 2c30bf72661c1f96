#include "kernels/statistics/drift.h"

#include <algorithm>
#include <cfloat>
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
std::optional<double> DistanceOfHistograms(const WeightedHistogram& a, const WeightedHistogram& b) {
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

double DistanceOfFits(const MomentFit& a, const MomentFit& b) {
  constexpr int kPointsInStd = 8;
  const double min = std::min(a.min(), b.min());
  const double max = std::max(a.max(), b.max());
  // A fit's pile lies just inside its end, so the ends themselves are not compared.
  const auto gap_at = [&](double x) {
    return min < x && x < max ? std::abs(a.ShareUpTo(x) - b.ShareUpTo(x)) : 0;
  };
  double widest = 0;
  for (const double x : {a.min(), a.max(), b.min(), b.max(), (a.mean() + b.mean()) / 2})
    widest = std::max(widest, gap_at(x));
  for (int i = -4 * kPointsInStd; i <= 4 * kPointsInStd; ++i) {
    const double z = static_cast<double>(i) / kPointsInStd;
    widest = std::max({widest, gap_at(a.mean() + z * a.std()), gap_at(b.mean() + z * b.std())});
  }

  // A few outliers change the variance, and so the whole fit. The distance is therefore held to
  // what a bell would show: half the mean's move in standard deviations, and four times the least
  // share of the values that could have changed the variance so much.
  const double resolution = FLT_EPSILON * std::max(std::abs(min), std::abs(max));
  const double reach = std::max({max - a.mean(), a.mean() - min, resolution});
  const double move = std::abs(a.mean() - b.mean()) / std::max({a.std(), b.std(), resolution});
  const double share = std::abs(a.std() * a.std() - b.std() * b.std()) / (reach * reach);
  return std::min({widest, move / 2 + 4 * share, 1.0});
}

}  // namespace

std::optional<Drift> DriftBetween(const Digest& a, const Digest& b) {
  const std::optional<double> seen = DistanceOfHistograms(a.TotalHistogram(), b.TotalHistogram());
  if (!seen) return std::nullopt;
  const std::optional<MomentFit> first = MomentFit::OfNarrow(a);
  const std::optional<MomentFit> second = first ? MomentFit::OfNarrow(b) : std::nullopt;
  if (!first || !second || (first->lies_on_centres() && second->lies_on_centres()))
    return Drift{*seen};
  const double estimated = std::min(first->share(), second->share()) *
                           DistanceOfFits(*first, second->WithEndsLike(*first));
  return Drift{std::max(*seen, estimated), /*from_moments=*/estimated > *seen};
}

Digest AddedSince(const Digest& earlier, const Digest& later) {
  WeightedHistogram added = later.TotalHistogram();
  added.Merge(earlier.TotalHistogram(), -1);
  bool holds_earlier = true;
  added.ForEachBin([&](int /*bin*/, double count) { holds_earlier = holds_earlier && count > 0; });
  if (!holds_earlier) return later;
  Digest since = {.histograms = {std::move(added)}};
  if (later.total.count > earlier.total.count) since.total = Without(later.total, earlier.total);
  since.total.nan_count = std::max<int64_t>(later.total.nan_count - earlier.total.nan_count, 0);
  return since;
}

}  // namespace calibrant
