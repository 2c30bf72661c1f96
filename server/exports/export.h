// A scope's ranges as another tool's file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/export_format.h"
#include "server/registry/registry.h"

namespace calibrant {

struct ExportPlan {
  std::string scope;
  ExportFormat format = ExportFormat::kJson;
  std::optional<Recipe> recipe;  // Default each name's own, which it must have.
  std::string snapshot;
  std::map<std::string, std::string> rename;  // From names relative to the scope.
  bool skip_missing = false;                  // Leave out what has no data or cannot be expressed.
};

struct ExportedFile {
  std::string data;
  std::vector<std::string> skipped_names;
};

absl::StatusOr<ExportedFile> Export(Registry& registry, const ExportPlan& plan);

}  // namespace calibrant
