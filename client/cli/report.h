// What quantizing would cost each tensor of a scope, and what looks wrong.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cli/arguments.h"
#include "client/cpp/client.h"

namespace calibrant::cli {

inline constexpr std::array kReportedMethods = {
    Method::kSigma, Method::kMinMax, Method::kPercentile, Method::kMse, Method::kEntropy};

struct ReportRow {
  Stats stats;  // Under the recipe that was asked for, else the tensor's.

  // That recipe with each of kReportedMethods. None where the tensor cannot serve it.
  std::array<std::optional<Stats>, kReportedMethods.size()> by_method;

  std::vector<std::string> warnings;
};

// Its place among all its tensor's trials, from 1 for the least error. None if it is not measured.
std::optional<int64_t> RankOf(const Trial& trial, std::span<const Trial> all);

// The costliest first: by measured damage, then by estimated damage, and then by SQNR.
absl::StatusOr<std::vector<ReportRow>> MakeReport(const Client& client, const Arguments& arguments);

}  // namespace calibrant::cli
