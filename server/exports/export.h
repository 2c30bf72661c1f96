// A scope's ranges as another tool's file.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/exports/plan.h"
#include "server/registry/registry.h"

namespace calibrant {

struct ExportedFile {
  std::string data;
  std::vector<std::string> skipped_names;
  std::vector<std::string> warnings;  // Why the file may not do what was meant.
};

absl::StatusOr<ExportedFile> Export(Registry& registry, const ExportPlan& plan);

}  // namespace calibrant
