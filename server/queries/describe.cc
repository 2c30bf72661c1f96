#include "server/queries/describe.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/ranges/range.h"
#include "kernels/summary/drift.h"
#include "server/tensors/batch.h"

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

Trial TrialOf(const Recipe& recipe, const TrialSums& sums) {
  if (sums.count == 0) return {recipe};
  return {recipe, sums.count, sums.noise > 0 ? 10 * std::log10(sums.signal / sums.noise) : HUGE_VAL,
          sums.noise / sums.count, sums.bits / sums.count};
}

// A block recipe's cost can only be measured.
void AddTrials(const Digest& digest, Stats& stats) {
  for (const Recipe& recipe : stats.settings.trials) {
    const size_t index = stats.trials.size();
    stats.trials.push_back(
        TrialOf(recipe, index < digest.trials.size() ? digest.trials[index] : TrialSums()));
    if (recipe.HasBlocks() && recipe.Canonical() == stats.recipe.Canonical())
      stats.sqnr_db = stats.trials.back().sqnr_db;
  }
}

std::optional<double> EstimatedDamage(const Stats& stats) {
  const std::optional<double> sensitivity = stats.settings.description.sensitivity;
  if (!sensitivity || !stats.sqnr_db) return std::nullopt;
  const double mean_square = stats.mean * stats.mean + stats.std * stats.std;
  const double damage = *sensitivity * mean_square * std::pow(10, -*stats.sqnr_db / 10);
  return std::isfinite(damage) ? std::optional(damage) : std::nullopt;
}

absl::Status AddTotalHistogram(Reading& reading, Pace& pace) {
  if (reading.channel_windows.empty() || !reading.digest.histograms.empty())
    return absl::OkStatus();
  WeightedHistogram total;
  for (int64_t channel = 0; channel < std::ssize(reading.digest.channels); ++channel) {
    RETURN_IF_ERROR(pace.Check());
    for (const auto& window : reading.channel_windows) window->AddHistogram(channel, total);
  }
  reading.digest.histograms.push_back(std::move(total));
  return absl::OkStatus();
}

// Runs `use`, which is FindRange or EstimateCost, on the histograms that `recipe` needs.
template <typename Use>
auto WithHistograms(Reading& reading, const Recipe& recipe, Pace& pace, const Use& use)
    -> absl::StatusOr<decltype(use(nullptr))> {
  RETURN_IF_ERROR(pace.Check());
  if (!recipe.IsPerChannel()) RETURN_IF_ERROR(AddTotalHistogram(reading, pace));
  if (reading.channel_windows.empty()) return use(nullptr);
  absl::Status paced;
  auto result = use([&](int64_t channel) -> std::optional<WeightedHistogram> {
    if (paced = pace.Check(); !paced.ok()) return std::nullopt;
    WeightedHistogram histogram;
    for (const auto& window : reading.channel_windows) window->AddHistogram(channel, histogram);
    return histogram;
  });
  RETURN_IF_ERROR(paced);
  return result;
}

// A search is made once for each state of a tensor.
absl::StatusOr<std::optional<Range>> RangeOf(Reading& reading, const Recipe& recipe,
                                             int64_t channel_count, Pace& pace) {
  if (!recipe.NeedsHistogram()) return FindRange(recipe, reading.digest, channel_count);
  std::optional<Range> range =
      reading.known_range ? reading.known_range : reading.memo->Find(recipe);
  if (range) return range;
  ASSIGN_OR_RETURN(range, WithHistograms(reading, recipe, pace, [&](const ChannelHistograms& each) {
                     return FindRange(recipe, reading.digest, channel_count, each);
                   }));
  if (range) reading.memo->Add(recipe, *range);
  return range;
}

// Adds what the histograms show, if the reading has any: the recipe's cost, and
// if asked the bins themselves.
absl::Status AddHistogramStats(Reading& reading, bool with_bins, Stats& stats, Pace& pace) {
  if (with_bins) RETURN_IF_ERROR(AddTotalHistogram(reading, pace));
  if (with_bins && !reading.digest.histograms.empty()) stats.histogram = BinsOf(reading.digest);
  if (!stats.range) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<Cost> cost,
                   WithHistograms(reading, stats.recipe, pace, [&](const ChannelHistograms& each) {
                     return EstimateCost(stats.recipe, *stats.range, reading.digest, each);
                   }));
  if (cost) {
    stats.sqnr_db = cost->sqnr_db;
    stats.clipped_fraction = cost->clipped_fraction;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Stats> StatsOf(Reading& reading, const Recipe& recipe, int64_t channel_count,
                              Pace& pace) {
  ASSIGN_OR_RETURN(std::optional<Range> range, RangeOf(reading, recipe, channel_count, pace));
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
                 .range = std::move(range),
                 .settings = record.settings,
                 .recipe = recipe};
  if (stats.settings.description.damage == 0.0) stats.settings.description.damage.reset();
  if (record.settings.axis && !digest.channels.empty()) stats.channels = ChannelStatsOf(digest);
  return stats;
}

absl::StatusOr<Stats> Describe(Reading& reading, const std::optional<Recipe>& recipe,
                               bool with_bins, Pace& pace) {
  const Recipe chosen = ChooseRecipe(recipe, reading.record.settings);
  RETURN_IF_ERROR(CheckRecipe(chosen, reading.record));
  ASSIGN_OR_RETURN(Stats stats, StatsOf(reading, chosen, reading.record.channel_count, pace));
  RETURN_IF_ERROR(AddHistogramStats(reading, with_bins, stats, pace));
  AddTrials(reading.digest, stats);
  stats.estimated_damage = EstimatedDamage(stats);
  stats.trace = reading.trace;
  return stats;
}

absl::StatusOr<Stats> DescribeTogether(std::span<Reading> readings,
                                       const std::optional<Recipe>& recipe, Pace& pace) {
  if (readings.size() == 1) return Describe(readings[0], recipe, /*with_bins=*/false, pace);
  Reading all = {.record = readings[0].record};
  const Recipe chosen = ChooseRecipe(recipe, all.record.settings);
  const HistogramMode mode = all.record.settings.histogram;
  const bool with_histograms =
      chosen.NeedsHistogram() || std::ranges::all_of(readings, [&](const Reading& each) {
        return each.record.settings.histogram == mode;
      });
  for (Reading& each : readings) {
    const std::string label = TensorLabel(each.record.name) + ", which shares its range";
    RETURN_IF_ERROR(Annotate(CheckRecipe(chosen, each.record), label));
    if (each.digest.channels.empty()) continue;
    if (!chosen.IsPerChannel()) {
      RETURN_IF_ERROR(PoolChannels(each, pace));
      each.digest.channels = {each.digest.total};
    }
    const Digest& part = each.digest;
    if (!all.digest.channels.empty() && part.channels.size() != all.digest.channels.size()) {
      return InvalidArgument("{}: it has {} channels and not {}", label, part.channels.size(),
                             all.digest.channels.size());
    }
    all.digest.Add(part, 1, {.histograms = with_histograms});
    all.digest.extremes_bound_values &= part.extremes_bound_values;
    if (with_histograms)
      std::ranges::copy(each.channel_windows, back_inserter(all.channel_windows));
  }
  all.record.channel_count = std::ssize(all.digest.channels);
  all.digest.trials.clear();  // Each tensor may have others.
  return Describe(all, chosen, /*with_bins=*/false, pace);
}

absl::Status PoolChannels(Reading& reading, Pace& pace) {
  RETURN_IF_ERROR(AddTotalHistogram(reading, pace));
  reading.channel_windows.clear();
  reading.memory.reset();
  return absl::OkStatus();
}

std::optional<double> DriftOf(const Reading& now, const Reading& then) {
  const WeightedHistogram before = then.digest.TotalHistogram();
  const WeightedHistogram current = now.digest.TotalHistogram();
  const bool windowed = now.record.settings.window.kind != WindowSpec::Kind::kAll;
  return KolmogorovSmirnov(before, windowed ? current : AddedSince(before, current));
}

}  // namespace calibrant
