// A scope's ranges as another tool's file.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/exports/plan.h"
#include "server/queries/queries.h"

namespace calibrant {

struct ExportedFile {
  std::string data;
  std::vector<std::string> skipped_names;
  std::vector<std::string> warnings;  // Why the file may not do what was meant.
};

// What it gathers counts against `memory` until it returns.
absl::StatusOr<ExportedFile> Export(Queries& queries, const ExportPlan& plan, Quota& memory,
                                    Pace& pace);

}  // namespace calibrant
