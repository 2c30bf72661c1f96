// Results as JSON, for --json.
#pragma once

#include <span>
#include <string>

#include "client/cli/quantize.h"
#include "client/cli/report.h"

namespace calibrant::cli {

// An array, or without `as_array` its one element.
std::string ToJson(std::span<const Stats> all, bool as_array = true);
std::string ToJson(std::span<const QuantizeResult> all, bool as_array = true);
std::string ToJson(std::span<const ReportRow> all, bool as_array = true);
std::string ToJson(std::span<const Snapshot> all, bool as_array = true);
std::string ToJson(std::span<const Comparison> all, bool as_array = true);
std::string ToJson(std::span<const Incident> all, bool as_array = true);
std::string ToJson(const Exported& file);

// On one line.
std::string ToJsonLine(const Incident& incident);

}  // namespace calibrant::cli
