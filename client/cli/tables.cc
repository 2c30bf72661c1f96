#include "client/cli/tables.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "client/cli/sketch.h"
#include "common/name.h"
#include "common/stats_table.h"

namespace calibrant::cli {
namespace {

constexpr size_t kChannelsShown = 16;

std::string Count(int64_t count) { return std::to_string(count); }

std::string Decibels(std::optional<double> sqnr_db) {
  if (!sqnr_db) return "-";
  return *sqnr_db == HUGE_VAL ? "exact" : fmt::format("{:.1f} dB", *sqnr_db);
}

std::string Percent(std::optional<double> share) {
  return share ? fmt::format("{:.3f}%", 100 * *share) : "-";
}

std::string ChannelTable(const ChannelStats& channels, const std::optional<Range>& range) {
  const bool ranges = range && range->per_channel;
  std::vector<TableRow> rows = {{"CHANNEL", "COUNT", "MEAN", "STD", "MIN", "MAX"}};
  if (ranges) rows[0].insert(rows[0].end(), {"RANGE", "SCALE", "ZERO POINT"});
  const size_t shown = std::min(channels.count.size(), kChannelsShown);
  for (size_t i = 0; i < shown; ++i) {
    TableRow& row = rows.emplace_back(TableRow{
        std::to_string(i), Count(channels.count[i]), NumberText(channels.mean[i]),
        NumberText(channels.std[i]), NumberText(channels.min[i]), NumberText(channels.max[i])});
    if (!ranges) continue;
    row.insert(row.end(), {IntervalText(range->min[i], range->max[i]), NumberText(range->scale[i]),
                           Count(range->zero_point[i])});
  }
  const size_t rest = channels.count.size() - shown;
  return Aligned(rows) + (rest > 0 ? fmt::format("and {} more; --json has them all\n", rest) : "");
}

std::string Bits(std::optional<double> bits) { return bits ? fmt::format("{:.2f}", *bits) : "-"; }

// One tensor's, the best first.
std::string TrialTable(std::vector<Trial> trials) {
  std::ranges::stable_sort(trials, std::greater<>(), &Trial::sqnr_db);
  std::vector<TableRow> rows = {{"TRIAL", "BITS A VALUE", "SQNR", "RMS ERROR"}};
  for (const Trial& trial : trials) {
    rows.push_back({trial.recipe.ToLabel(), Bits(trial.bits_per_value), Decibels(trial.sqnr_db),
                    NumberText(std::sqrt(trial.mean_squared_error.value_or(NAN)))});
  }
  return Aligned(rows);
}

// One recipe's trials on many tensors.
struct TrialColumn {
  Recipe recipe;
  double count = 0;
  double bits = 0;
  std::vector<double> sqnr_db;
};

// A column for each recipe that was tried, and a key to the columns. Empty if there are none.
std::string RankedTrials(std::span<const ReportRow> all) {
  std::vector<TrialColumn> columns;
  std::vector<TableRow> rows = {{"NAME"}};
  for (const ReportRow& row : all) {
    const std::vector<Trial>& trials = row.stats.trials;
    if (!trials.empty()) rows.push_back({Printable(row.stats.name)});
    for (const Trial& trial : trials) {
      if (!trial.sqnr_db) continue;
      const Recipe recipe = trial.recipe.Canonical();
      const size_t i = std::ranges::find(columns, recipe, &TrialColumn::recipe) - columns.begin();
      if (i == columns.size()) columns.push_back({recipe});
      columns[i].count += trial.count;
      columns[i].bits += trial.count * trial.bits_per_value.value_or(0);
      columns[i].sqnr_db.push_back(*trial.sqnr_db);
      rows.back().resize(std::max(rows.back().size(), i + 2), "-");
      rows.back()[i + 1] = fmt::format("{} ({})", Decibels(trial.sqnr_db), *RankOf(trial, trials));
    }
  }
  if (columns.empty()) return "";
  std::vector<TableRow> key = {{"TRIAL", "BITS A VALUE", "MEDIAN SQNR", "WORST SQNR"}};
  for (auto& [recipe, count, bits, sqnr_db] : columns) {
    rows[0].push_back(fmt::format("T{}", key.size()));
    std::ranges::sort(sqnr_db);
    key.push_back({fmt::format("{:<4}{}", rows[0].back(), recipe.ToLabel()), Bits(bits / count),
                   Decibels(sqnr_db[sqnr_db.size() / 2]), Decibels(sqnr_db[0])});
  }
  return fmt::format("\nEach trial's measured SQNR, and its rank for the tensor\n{}\n{}",
                     Aligned(rows), Aligned(key));
}

std::string DamageText(const Stats& stats) {
  if (const auto measured = stats.settings.description.damage)
    return fmt::format("{:.2e}", *measured);
  return stats.estimated_damage ? fmt::format("about {:.2e}", *stats.estimated_damage) : "-";
}

}  // namespace

std::string ToTable(std::span<const Stats> all) { return Aligned(StatsTable(all)); }

std::string ToTable(std::span<const QuantizeResult> all) {
  std::vector<TableRow> rows = {{"NAME", "RANGE", "SCALE", "RMS ERROR", "MAX ERROR", "SQNR"}};
  for (const auto& [stats, error] : all) {
    const bool one_scale = stats.range && !stats.range->per_channel;
    rows.push_back({Printable(stats.name), RangeText(stats),
                    one_scale ? NumberText(stats.range->scale[0]) : "-",
                    NumberText(error.rms_error()), NumberText(error.max_error),
                    Decibels(error.noise == 0 ? HUGE_VAL : error.sqnr_db())});
  }
  return Aligned(rows);
}

std::string ToTable(std::span<const ReportRow> all) {
  std::vector<TableRow> rows = {{"NAME", "DAMAGE", "METHOD", "SQNR", "CLIPPED", "|"}};
  for (const Method method : kReportedMethods) rows[0].emplace_back(NameOf(method));
  std::string warnings;
  for (const auto& [stats, by_method, its_warnings] : all) {
    rows.push_back({Printable(stats.name), DamageText(stats),
                    std::string(NameOf(stats.recipe.ChosenMethod())), Decibels(stats.sqnr_db),
                    Percent(stats.clipped_fraction), "|"});
    for (const auto& other : by_method)
      rows.back().push_back(Decibels(other ? other->sqnr_db : std::nullopt));
    for (const std::string& warning : its_warnings)
      warnings += fmt::format("  {}: {}\n", Printable(stats.name), warning);
  }
  if (std::ranges::all_of(all, [](const ReportRow& row) { return DamageText(row.stats) == "-"; })) {
    for (TableRow& row : rows) row.erase(row.begin() + 1);
  }
  return Aligned(rows) + RankedTrials(all) + (warnings.empty() ? "" : "\nWarnings\n" + warnings);
}

std::string ToTable(std::span<const Snapshot> all) {
  std::vector<TableRow> rows = {{"TAG", "TENSORS", "TAKEN"}};
  for (const Snapshot& each : all)
    rows.push_back({Printable(each.tag), Count(each.tensor_count), TimeText(each.create_time)});
  return Aligned(rows);
}

std::string ToTable(std::span<const Comparison> all) {
  std::vector<TableRow> rows = {{"NAME", "DRIFT"}};
  if (std::ranges::any_of(all, &Comparison::from_moments)) rows[0].emplace_back("FROM");
  for (const auto& [name, drift, from_moments] : all) {
    rows.push_back({Printable(name), drift ? fmt::format("{:.4f}", *drift) : "-"});
    if (from_moments) rows.back().emplace_back("moments");
  }
  return Aligned(rows);
}

std::string TimeText(std::chrono::system_clock::time_point time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

std::string ToTable(std::span<const Incident> all) {
  std::string text;
  for (const Incident& each : all)
    text += fmt::format("{}: {}\n", NameOf(each.kind), each.ToString());
  return text;
}

std::string Describe(const Stats& stats) {
  std::string text = Printable(stats.name) + "\n";
  const auto add = [&](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<12}{}\n", label, value);
  };
  if (const std::string what = stats.settings.description.ToString(); !what.empty())
    add("is", what);
  add("count", Count(stats.count));
  if (!LeftOutText(stats).empty()) add("left out", LeftOutText(stats));
  add("mean", NumberText(stats.mean));
  add("std", NumberText(stats.std));
  add("min", NumberText(stats.min));
  for (size_t i = 0; i < stats.quantiles.size(); ++i)
    add(QuantileLabel(stats.quantile_levels[i]), NumberText(stats.quantiles[i]));
  add("max", NumberText(stats.max));
  add("range", fmt::format("{}  ({})", RangeText(stats), stats.recipe.ToString()));
  if (stats.range && !stats.range->per_channel) {
    add("scale", NumberText(stats.range->scale[0]));
    add("zero point", Count(stats.range->zero_point[0]));
  }
  if (stats.recipe.HasBlocks()) {
    add("cost", stats.sqnr_db ? fmt::format("SQNR {}", Decibels(stats.sqnr_db))
                              : "not known without a --trial of this recipe");
  } else if (stats.sqnr_db) {
    add("cost", fmt::format("SQNR {}, {} clipped", Decibels(stats.sqnr_db),
                            Percent(stats.clipped_fraction)));
  }
  if (stats.last_step) add("last step", Count(*stats.last_step));
  if (const std::optional<Trace>& trace = stats.trace) {
    const auto add_origin = [&](std::string_view label, const std::optional<Origin>& origin) {
      if (origin) add(label, fmt::format("step {}  {}", origin->step, ToString(origin->labels)));
    };
    add_origin("least from", trace->min_origin);
    add_origin("most from", trace->max_origin);
    add_origin("NaN/inf at", trace->non_finite_origin);
  }
  Settings settings = stats.settings;
  settings.trials.clear();  // They have a table of their own.
  add("settings", settings.ToString());
  if (!stats.trials.empty()) text += "\n" + TrialTable(stats.trials);
  if (stats.histogram && !stats.histogram->values.empty())
    text += "\n" + Sketch(*stats.histogram, stats.range);
  if (stats.channels) text += "\n" + ChannelTable(*stats.channels, stats.range);
  return text;
}

}  // namespace calibrant::cli
