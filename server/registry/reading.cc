#include "server/registry/reading.h"

#include <algorithm>
#include <cmath>

#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/ranges/range.h"
#include "kernels/summary/drift.h"
#include "server/registry/batch.h"

namespace calibrant {
namespace {

double IfAny(const WeightedMoments& moments, double value) {
  return moments.count > 0 ? value : std::nan("");
}

ChannelStats ChannelStatsOf(const Digest& digest) {
  ChannelStats stats;
  for (const WeightedMoments& channel : digest.channels) {
    stats.count.push_back(channel.count);
    stats.mean.push_back(IfAny(channel, channel.mean));
    stats.std.push_back(IfAny(channel, channel.std()));
    stats.min.push_back(static_cast<float>(IfAny(channel, channel.min)));
    stats.max.push_back(static_cast<float>(IfAny(channel, channel.max)));
    stats.nan_count.push_back(channel.nan_count);
    stats.inf_count.push_back(channel.inf_count);
    stats.excluded_count.push_back(channel.excluded_count);
  }
  return stats;
}

Bins BinsOf(const Digest& digest) {
  Bins bins;
  digest.TotalHistogram().ForEachBin([&](int bin, double count) {
    bins.values.push_back(BinValue(bin));
    bins.counts.push_back(count);
  });
  return bins;
}

// A search is made once for each state of a name.
std::optional<Range> RangeOf(const Reading& reading, const Recipe& recipe, int64_t channel_count) {
  if (!recipe.NeedsHistogram()) return FindRange(recipe, reading.digest, channel_count);
  std::optional<Range> range =
      reading.known_range ? reading.known_range : reading.memo->Find(recipe);
  if (range) return range;
  range = FindRange(recipe, reading.digest, channel_count);
  if (range) reading.memo->Add(recipe, *range);
  return range;
}

Digest AsOneChannel(const Digest& digest) {
  Digest whole = {.total = digest.total, .channels = {digest.total}};
  if (!digest.histograms.empty()) whole.histograms = {digest.TotalHistogram()};
  return whole;
}

}  // namespace

Stats StatsOf(const Reading& reading, const Recipe& recipe, int64_t channel_count) {
  const TensorRecord& record = reading.record;
  const Digest& digest = reading.digest;
  const WeightedMoments& total = digest.total;
  Stats stats = {.name = record.name,
                 .count = total.count,
                 .mean = IfAny(total, total.mean),
                 .std = IfAny(total, total.std()),
                 .min = static_cast<float>(IfAny(total, total.min)),
                 .max = static_cast<float>(IfAny(total, total.max)),
                 .nan_count = total.nan_count,
                 .inf_count = total.inf_count,
                 .excluded_count = total.excluded_count,
                 .late_count = record.late_count,
                 .last_step = record.last_step,
                 .range = RangeOf(reading, recipe, channel_count),
                 .settings = record.settings,
                 .recipe = recipe};
  if (record.settings.axis && !digest.channels.empty()) stats.channels = ChannelStatsOf(digest);
  return stats;
}

void AddHistogramStats(const Reading& reading, bool with_bins, Stats& stats) {
  if (with_bins && !reading.digest.histograms.empty()) stats.histogram = BinsOf(reading.digest);
  if (!stats.range) return;
  if (const std::optional<Cost> cost = EstimateCost(stats.recipe, *stats.range, reading.digest)) {
    stats.sqnr_db = cost->sqnr_db;
    stats.clipped_fraction = cost->clipped_fraction;
  }
}

absl::StatusOr<Stats> Describe(const Reading& reading, const std::optional<Recipe>& recipe,
                               bool with_bins) {
  const Recipe chosen = ChooseRecipe(recipe, reading.record.settings);
  RETURN_IF_ERROR(CheckRecipe(chosen, reading.record));
  Stats stats = StatsOf(reading, chosen, reading.record.channel_count);
  AddHistogramStats(reading, with_bins, stats);
  stats.trace = reading.trace;
  return stats;
}

absl::StatusOr<Stats> DescribeTogether(std::span<const Reading> readings,
                                       const std::optional<Recipe>& recipe) {
  if (readings.size() == 1) return Describe(readings[0], recipe, /*with_bins=*/false);
  Reading all = {.record = readings[0].record, .memo = std::make_shared<RangeMemo>()};
  const Recipe chosen = ChooseRecipe(recipe, all.record.settings);
  const HistogramMode mode = all.record.settings.histogram;
  const bool have_one_form = std::ranges::all_of(
      readings, [&](const Reading& each) { return each.record.settings.histogram == mode; });
  for (const Reading& each : readings) {
    const std::string label = TensorLabel(each.record.name) + ", which shares its range";
    RETURN_IF_ERROR(Annotate(CheckRecipe(chosen, each.record), label));
    if (each.digest.channels.empty()) continue;
    const Digest part = chosen.IsPerChannel() ? each.digest : AsOneChannel(each.digest);
    if (!all.digest.channels.empty() && part.channels.size() != all.digest.channels.size()) {
      return InvalidArgument("{}: it has {} channels and not {}", label, part.channels.size(),
                             all.digest.channels.size());
    }
    all.digest.Add(part, 1, {.histograms = have_one_form || chosen.NeedsHistogram()});
    all.digest.extremes_bound_values &= each.digest.extremes_bound_values;
  }
  all.record.channel_count = std::ssize(all.digest.channels);
  return Describe(all, chosen, /*with_bins=*/false);
}

std::optional<double> DriftOf(const Reading& now, const Reading& then) {
  const WeightedHistogram before = then.digest.TotalHistogram();
  const WeightedHistogram current = now.digest.TotalHistogram();
  const bool windowed = now.record.settings.window.kind != WindowSpec::Kind::kAll;
  return KolmogorovSmirnov(before, windowed ? current : AddedSince(before, current));
}

}  // namespace calibrant
