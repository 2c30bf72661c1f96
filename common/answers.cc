#include "common/answers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/base/default_arithmetic.h"
#include "kernels/base/status.h"
#include "kernels/statistics/quantiles.h"
#include "kernels/summary/window.h"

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

}  // namespace

absl::Status Question::Validate() const {
  if (quantiles.size() > kMaxQuantiles) {
    return InvalidArgument("{} quantiles were asked for; at most {} are allowed", quantiles.size(),
                           kMaxQuantiles);
  }
  for (const double level : quantiles) {
    if (std::isnan(level) || level < 0 || level > 1)
      return InvalidArgument("a quantile must be 0 to 1, where 0.5 is the median; got {}", level);
  }
  return absl::OkStatus();
}

absl::Status Question::CheckAnswerable(const Settings& settings, int64_t channel_count) const {
  RETURN_IF_ERROR(Validate());
  if (!quantiles.empty() && settings.histogram == HistogramMode::kNone)
    return InvalidArgument("quantiles need a histogram; declare the tensor with histogram=tensor");
  const Recipe chosen = ChooseRecipe(recipe, settings);
  RETURN_IF_ERROR(settings.CheckServes(chosen));
  return chosen.CheckChannels(channel_count);
}

Recipe ChooseRecipe(const std::optional<Recipe>& requested, const Settings& settings) {
  Recipe recipe = requested ? *requested : settings.recipe.value_or(Recipe());
  recipe.method = recipe.ChosenMethod();
  return recipe;
}

Stats MomentStats(std::string name, const Settings& settings, const Recipe& recipe,
                  const Digest& digest) {
  const WeightedMoments& total = digest.total;
  Stats stats = {.name = std::move(name),
                 .count = total.count,
                 .mean = IfAny(total, total.mean),
                 .std = IfAny(total, total.std()),
                 .min = static_cast<float>(IfAny(total, total.min)),
                 .max = static_cast<float>(IfAny(total, total.max)),
                 .nan_count = total.nan_count,
                 .inf_count = total.inf_count,
                 .excluded_count = total.excluded_count,
                 .settings = settings,
                 .recipe = recipe};
  if (stats.settings.description.damage == 0.0) stats.settings.description.damage.reset();
  if (settings.axis && !digest.channels.empty()) stats.channels = ChannelStatsOf(digest);
  return stats;
}

void CompleteStats(const Digest& digest, const std::optional<Cost>& cost, const Question& question,
                   ValidRange bounds, Stats& stats) {
  if (cost) {
    stats.sqnr_db = cost->sqnr_db;
    stats.clipped_fraction = cost->clipped_fraction;
  }
  AddTrials(digest, stats);
  stats.estimated_damage = EstimatedDamage(stats);
  if (question.histogram && !digest.histograms.empty()) stats.histogram = BinsOf(digest);
  stats.quantile_levels = question.quantiles;
  if (!question.quantiles.empty()) stats.quantiles = Quantiles(digest, question.quantiles);
  for (double& each : stats.quantiles) {
    if (stats.count > 0) each = std::clamp<double>(each, bounds.min, bounds.max);
  }
}

absl::StatusOr<Stats> AnswerFrom(const Summary& summary, std::string name, const Settings& settings,
                                 const Question& question) {
  const DefaultArithmetic arithmetic;
  const int64_t channel_count = std::ssize(summary.channels);
  if (question.recipe) RETURN_IF_ERROR(question.recipe->Validate());
  RETURN_IF_ERROR(question.CheckAnswerable(settings, channel_count));
  Window window(settings.window);
  if (channel_count > 0) window.Add(0, summary);
  const Digest digest = window.Read(/*with_histograms=*/true);
  const Recipe recipe = ChooseRecipe(question.recipe, settings);
  Stats stats = MomentStats(std::move(name), settings, recipe, digest);
  stats.range = FindRange(recipe, digest, channel_count);
  const Moments total = summary.Total();
  CompleteStats(digest, stats.range ? EstimateCost(recipe, *stats.range, digest) : std::nullopt,
                question, {total.min, total.max}, stats);
  return stats;
}

}  // namespace calibrant
