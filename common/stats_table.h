// Statistics as text for people. The command and the Python SDK both print this table.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/stats.h"

namespace calibrant {

using TableRow = std::vector<std::string>;

// A row of headings, and then one for each tensor. A row may lack its last cells.
std::vector<TableRow> StatsTable(std::span<const Stats> all);

// The rows as lines. The first column is aligned left, and the others right. No row may be longer
// than the first.
std::string Aligned(const std::vector<TableRow>& rows);

// To six digits, and NaN as a dash.
std::string NumberText(double value);
std::string IntervalText(double min, double max);
std::string RangeText(const Stats& stats);

// What was seen and is not in the statistics, such as "3 NaN". Empty if nothing.
std::string LeftOutText(const Stats& stats);

// Such as "50%" for the median.
std::string QuantileLabel(double level);

}  // namespace calibrant
