// Kinds of flag that CLI11 lacks.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <utility>
#include <vector>

#include "kernels/base/enum_names.h"
#include "kernels/base/status.h"

namespace calibrant::cli {

// CLI11 reports errors by exception.
template <typename T>
T OrThrow(const std::string& subject, absl::StatusOr<T> parsed) {
  if (!parsed.ok()) throw CLI::ValidationError(subject, std::string(MessageOf(parsed.status())));
  return *std::move(parsed);
}

// `value` is an Enum, or an optional one.
template <typename Enum, typename Value>
CLI::Option* AddEnumFlag(CLI::App& command, const char* flag, Value& value, const char* help) {
  std::vector<std::string> names;
  for (const auto& each : EnumNames<Enum>::kAll) names.emplace_back(each.second);
  const auto set = [&value](const std::string& name) {
    for (const auto& each : EnumNames<Enum>::kAll) {
      if (each.second == name) value = each.first;
    }
  };
  return command.add_option_function<std::string>(flag, set, help)->check(CLI::IsMember(names));
}

}  // namespace calibrant::cli
