#include "kernels/summary/summary.h"

#include <algorithm>
#include <cmath>

namespace calibrant {
namespace {

bool IsPossible(const Moments& moments) {
  if (moments.count == 0) return true;
  const double slack = 1e-6 * std::max(std::abs(moments.min), std::abs(moments.max));
  const double width = double{moments.max} - moments.min + slack;
  return moments.mean >= moments.min - slack && moments.mean <= moments.max + slack &&
         moments.m2 >= 0 && moments.m2 <= width * width * static_cast<double>(moments.count);
}

bool CouldBeOf(const TrialSums& trial, const Moments& values) {
  constexpr double kGreatestSquare = 0x1p258;  // Of the distance between two float32 values.
  const auto is_sum = [&](double sum) { return sum >= 0 && sum <= trial.count * kGreatestSquare; };
  return trial.count <= static_cast<double>(values.count) && is_sum(trial.signal) &&
         is_sum(trial.noise) && is_sum(trial.bits);
}

bool Agree(const Histogram& histogram, const Moments& moments) {
  double count = 0;
  bool inside = true;
  histogram.ForEachBin([&](int bin, int64_t in_bin) {
    count += static_cast<double>(in_bin);
    inside = inside && moments.count > 0 && bin >= BinOf(moments.min) && bin <= BinOf(moments.max);
  });
  return inside && count == static_cast<double>(moments.count);
}

}  // namespace

Summary Summary::Empty(int64_t channel_count, HistogramMode mode) {
  return {std::vector<Moments>(channel_count),
          std::vector<Histogram>(HistogramCount(mode, channel_count))};
}

Summary Summary::EmptyLike() const {
  return {std::vector<Moments>(channels.size()), std::vector<Histogram>(histograms.size())};
}

void Summary::Merge(const Summary& other) {
  for (size_t i = 0; i < channels.size(); ++i) channels[i].Merge(other.channels[i]);
  for (size_t i = 0; i < histograms.size(); ++i) histograms[i].Merge(other.histograms[i]);
  MergeTrials(trials, other.trials);
}

Moments Summary::Total() const {
  Moments total;
  for (const Moments& channel : channels) total.Merge(channel);
  return total;
}

bool Summary::IsConsistent() const {
  double all = 0;
  for (const Moments& channel : channels) {
    for (const int64_t count :
         {channel.count, channel.nan_count, channel.inf_count, channel.excluded_count}) {
      all += static_cast<double>(count);
    }
  }
  if (all >= kMaxSummaryValues || !std::ranges::all_of(channels, IsPossible)) return false;
  const Moments total = Total();
  if (!std::ranges::all_of(trials, [&](const TrialSums& each) { return CouldBeOf(each, total); }))
    return false;
  if (histograms.size() == 1) return Agree(histograms[0], total);
  return histograms.empty() || std::ranges::equal(histograms, channels, Agree);
}

}  // namespace calibrant
