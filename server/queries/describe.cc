#include "server/queries/describe.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/ranges/range.h"
#include "server/tensors/batch.h"

namespace calibrant {
namespace {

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

// NaN without values.
double MissingShare(const Counts& counts) {
  return static_cast<double>(counts.nan_count) /
         static_cast<double>(counts.nan_count + counts.count);
}

}  // namespace

absl::StatusOr<Stats> StatsOf(Reading& reading, const Recipe& recipe, int64_t channel_count,
                              Pace& pace) {
  ASSIGN_OR_RETURN(std::optional<Range> range, RangeOf(reading, recipe, channel_count, pace));
  const TensorRecord& record = reading.record;
  Stats stats = MomentStats(record.name, record.settings, recipe, reading.digest);
  stats.late_count = record.late_count;
  stats.last_step = record.last_step;
  stats.range = std::move(range);
  return stats;
}

absl::StatusOr<Stats> Describe(Reading& reading, const Question& question, Pace& pace) {
  const TensorRecord& record = reading.record;
  RETURN_IF_ERROR(question.CheckAnswerable(record.settings, record.channel_count));
  const Recipe recipe = ChooseRecipe(question.recipe, record.settings);
  ASSIGN_OR_RETURN(Stats stats, StatsOf(reading, recipe, record.channel_count, pace));
  std::optional<Cost> cost;
  if (stats.range) {
    ASSIGN_OR_RETURN(cost,
                     WithHistograms(reading, recipe, pace, [&](const ChannelHistograms& each) {
                       return EstimateCost(recipe, *stats.range, reading.digest, each);
                     }));
  }
  if (question.histogram || !question.quantiles.empty())
    RETURN_IF_ERROR(AddTotalHistogram(reading, pace));
  stats.trace = reading.trace;
  const ValidRange bounds =
      stats.trace ? ValidRange{stats.trace->min, stats.trace->max} : ValidRange();
  CompleteStats(reading.digest, cost, question, bounds, stats);
  return stats;
}

absl::StatusOr<Stats> DescribeTogether(std::span<Reading> readings,
                                       const std::optional<Recipe>& recipe, Pace& pace) {
  if (readings.size() == 1) return Describe(readings[0], {recipe}, pace);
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
      return InvalidArgument(
          "{}: it has {} channels, but the tensors that share its per_channel range have {}", label,
          part.channels.size(), all.digest.channels.size());
    }
    all.digest.Add(part, 1, {.histograms = with_histograms});
    all.digest.extremes_bound_values &= part.extremes_bound_values;
    if (with_histograms)
      std::ranges::copy(each.channel_windows, back_inserter(all.channel_windows));
  }
  all.record.channel_count = std::ssize(all.digest.channels);
  all.digest.trials.clear();  // Each tensor may have others.
  return Describe(all, {chosen}, pace);
}

absl::Status PoolChannels(Reading& reading, Pace& pace) {
  RETURN_IF_ERROR(AddTotalHistogram(reading, pace));
  reading.channel_windows.clear();
  reading.memory.reset();
  return absl::OkStatus();
}

std::optional<Drift> DriftOf(const Reading& now, const Reading& then) {
  const bool windowed = now.record.settings.window.kind != WindowSpec::Kind::kAll;
  const Digest& before = then.digest;
  const Digest since = windowed ? now.digest : AddedSince(before, now.digest);
  const std::optional<Drift> drift = DriftBetween(before, since);
  if (now.record.settings.description.role != Role::kColumn) return drift;
  const double gap = std::abs(MissingShare(before.total) - MissingShare(since.total));
  return gap > drift.value_or(Drift()).distance ? Drift{gap} : drift;
}

}  // namespace calibrant
