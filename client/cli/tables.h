// Results as text for people.
#pragma once

#include <span>
#include <string>

#include "client/cli/quantize.h"
#include "client/cli/report.h"

namespace calibrant::cli {

// One row for each tensor.
std::string ToTable(std::span<const Stats> all);
std::string ToTable(std::span<const QuantizeResult> all);
std::string ToTable(std::span<const ReportRow> all);
std::string ToTable(std::span<const Snapshot> all);
std::string ToTable(std::span<const Comparison> all);

// One sentence for each.
std::string ToTable(std::span<const Incident> all);

// In UTC, as RFC 3339 writes it.
std::string TimeText(std::chrono::system_clock::time_point time);

// All about one name, with its first channels and a sketch of its histogram.
std::string Describe(const Stats& stats);

}  // namespace calibrant::cli
