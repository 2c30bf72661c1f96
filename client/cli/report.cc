#include "client/cli/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

// The extremes are a few outliers' if this much of the data needs only a
// kOutlierRatio-th of their range: 2 bits go to the rest.
constexpr double kBulkPercentile = 99.9;
constexpr double kOutlierRatio = 4;

constexpr size_t kChannelsNamed = 5;

// None if the recipe has a method that its format lacks, or the tensor lacks its histogram or axis.
absl::StatusOr<std::optional<Stats>> GetIfServed(const Client& client, const Stats& stats,
                                                 const Recipe& recipe,
                                                 const std::string& snapshot) {
  if (!recipe.Validate().ok() || !stats.settings.CheckServes(recipe).ok()) return std::nullopt;
  return client.Get(stats.name, {.recipe = recipe, .snapshot = snapshot});
}

std::optional<std::string> DeadChannels(const ChannelStats& channels) {
  std::vector<size_t> dead;
  for (size_t i = 0; i < channels.count.size(); ++i) {
    if (channels.count[i] == 0 || (channels.min[i] == 0 && channels.max[i] == 0)) dead.push_back(i);
  }
  const size_t count = dead.size();
  if (count == 0) return std::nullopt;
  dead.resize(std::min(count, kChannelsNamed));
  return fmt::format("dead channels: {} of {} hold only zeros or nothing ({}{})", count,
                     channels.count.size(), fmt::join(dead, ", "),
                     count > dead.size() ? ", ..." : "");
}

std::vector<std::string> WarningsFor(const Stats& stats, const std::optional<Stats>& bulk) {
  std::vector<std::string> warnings;
  const Counts counts = {.nan_count = stats.nan_count, .inf_count = stats.inf_count};
  if (NonFiniteCount(counts, stats.settings.description.role) > 0) {
    warnings.push_back(
        fmt::format("non-finite values: {} NaN, {} infinite", stats.nan_count, stats.inf_count));
  }
  if (stats.count == 0) {
    warnings.emplace_back("no data");
    return warnings;
  }
  if (const auto dead = stats.channels ? DeadChannels(*stats.channels) : std::nullopt)
    warnings.push_back(*dead);
  if (bulk && bulk->range) {
    const double min = bulk->range->min[0];
    const double max = bulk->range->max[0];
    if (double{std::max(stats.max, 0.0F)} - std::min(stats.min, 0.0F) >
        kOutlierRatio * (max - min)) {
      warnings.push_back(fmt::format(
          "a few outliers set the range: [{:.4g}, {:.4g}], where {}% lie in [{:.4g}, {:.4g}]",
          stats.min, stats.max, kBulkPercentile, min, max));
    }
  }
  return warnings;
}

absl::StatusOr<ReportRow> RowFor(const Client& client, const Stats& stats,
                                 const Arguments& arguments) {
  Recipe recipe = arguments.recipe.value_or(stats.recipe);
  if (!stats.settings.axis) recipe.per_channel = false;
  ASSIGN_OR_RETURN(const auto chosen, GetIfServed(client, stats, recipe, arguments.snapshot));
  ReportRow row = {chosen.value_or(stats)};
  if (!chosen)
    row.stats.sqnr_db = row.stats.clipped_fraction = row.stats.estimated_damage = std::nullopt;

  recipe.per_channel = recipe.IsPerChannel();
  recipe.min = recipe.max = {};
  for (size_t i = 0; i < kReportedMethods.size(); ++i) {
    recipe.method = kReportedMethods[i];
    ASSIGN_OR_RETURN(row.by_method[i], GetIfServed(client, stats, recipe, arguments.snapshot));
  }
  const Recipe of_bulk = {.method = Method::kPercentile, .percentile = kBulkPercentile};
  ASSIGN_OR_RETURN(const auto bulk, GetIfServed(client, stats, of_bulk, arguments.snapshot));
  row.warnings = WarningsFor(stats, bulk);
  if (stats.count > 0 && !row.stats.sqnr_db) {
    row.warnings.push_back(recipe.HasBlocks()
                               ? "no estimate: declare it with this recipe as a --trial"
                               : fmt::format("no estimate: declare it with histogram={}",
                                             recipe.per_channel ? "channel" : "tensor"));
  }
  return row;
}

}  // namespace

std::optional<int64_t> RankOf(const Trial& trial, std::span<const Trial> all) {
  if (!trial.sqnr_db) return std::nullopt;
  return 1 + std::ranges::count_if(
                 all, [&](const Trial& other) { return other.sqnr_db > trial.sqnr_db; });
}

absl::StatusOr<std::vector<ReportRow>> MakeReport(const Client& client,
                                                  const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto all,
                   client.Scope(arguments.name).List({.snapshot = arguments.snapshot}));
  std::vector<ReportRow> rows;
  for (const Stats& stats : all) {
    ASSIGN_OR_RETURN(rows.emplace_back(), RowFor(client, stats, arguments));
  }
  std::ranges::stable_sort(rows, {}, [](const ReportRow& row) {
    const Stats& stats = row.stats;
    return std::tuple(-stats.settings.description.damage.value_or(-1),
                      -stats.estimated_damage.value_or(-1), !stats.sqnr_db, stats.sqnr_db);
  });
  return rows;
}

}  // namespace calibrant::cli
