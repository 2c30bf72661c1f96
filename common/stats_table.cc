#include "common/stats_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/name.h"

namespace calibrant {
namespace {

// In a terminal's columns.
size_t WidthOf(const std::string& text) {
  constexpr size_t kPadded = 4 * kMaxNameBytes;
  const bool ascii = std::ranges::all_of(text, [](char c) { return (c & 0x80) == 0; });
  return ascii ? text.size() : kPadded + text.size() - fmt::formatted_size("{:{}}", text, kPadded);
}

}  // namespace

std::vector<TableRow> StatsTable(std::span<const Stats> all) {
  TableRow headings = {"NAME", "COUNT", "MEAN", "STD", "MIN"};
  if (!all.empty())
    std::ranges::transform(all[0].quantile_levels, std::back_inserter(headings), QuantileLabel);
  headings.insert(headings.end(), {"MAX", "RANGE"});
  if (std::ranges::any_of(all, [](const Stats& stats) { return !LeftOutText(stats).empty(); }))
    headings.emplace_back("LEFT OUT");
  std::vector<TableRow> rows = {headings};
  for (const Stats& stats : all) {
    // Six digits would show all of a day's timestamps alike.
    const bool is_far =
        std::abs(stats.mean) > std::max(1e6, 1e3 * stats.std) && std::abs(stats.mean) < 1e15;
    const auto value = [&](double x) {
      return is_far && !std::isnan(x) ? fmt::format("{:.0f}", x) : NumberText(x);
    };
    TableRow& row =
        rows.emplace_back(TableRow{Printable(stats.name), std::to_string(stats.count),
                                   value(stats.mean), NumberText(stats.std), value(stats.min)});
    // Rows from different questions may have other levels than the headings.
    const bool is_alike = stats.quantile_levels == all[0].quantile_levels;
    for (size_t i = 0; i < all[0].quantile_levels.size(); ++i)
      row.push_back(value(is_alike && i < stats.quantiles.size() ? stats.quantiles[i] : NAN));
    row.insert(row.end(), {value(stats.max), RangeText(stats)});
    if (!LeftOutText(stats).empty()) row.push_back(LeftOutText(stats));
  }
  return rows;
}

std::string Aligned(const std::vector<TableRow>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], WidthOf(row[i]));
  }
  std::string text;
  for (const TableRow& row : rows) {
    text += fmt::format("{:<{}}", row[0], widths[0]);
    for (size_t i = 1; i < row.size(); ++i) text += fmt::format("  {:>{}}", row[i], widths[i]);
    text += '\n';
  }
  return text;
}

std::string NumberText(double value) {
  return std::isnan(value) ? "-" : fmt::format("{:.6g}", value);
}

std::string IntervalText(double min, double max) {
  return fmt::format("[{}, {}]", NumberText(min), NumberText(max));
}

std::string RangeText(const Stats& stats) {
  const std::optional<Range>& range = stats.range;
  if (!range) return stats.recipe.HasRange() ? "no data" : "by block";
  const std::string ends = IntervalText(std::ranges::min(range->min), std::ranges::max(range->max));
  return range->per_channel ? fmt::format("{} ranges in {}", range->min.size(), ends) : ends;
}

std::string LeftOutText(const Stats& stats) {
  const char* nan = stats.settings.description.role == Role::kColumn ? "missing" : "NaN";
  std::string text;
  for (const auto& [count, what] :
       {std::pair(stats.nan_count, nan), std::pair(stats.inf_count, "infinite"),
        std::pair(stats.excluded_count, "excluded"), std::pair(stats.late_count, "late")}) {
    if (count > 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, what);
  }
  return text;
}

std::string QuantileLabel(double level) { return fmt::format("{:.10g}%", 100 * level); }

}  // namespace calibrant
