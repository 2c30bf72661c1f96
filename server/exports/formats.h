// The exported files. Each derives its own scales from the ranges, because their
// consumers disagree. docs/exports.md describes them.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/export_format.h"
#include "common/stats.h"

namespace calibrant {

struct ExportedTensor {
  std::string name;  // As the file has it.
  Stats stats;       // With a range.
};

absl::Status CheckExpressible(ExportFormat format, const Recipe& recipe);

// Every tensor's recipe must be expressible.
absl::StatusOr<std::string> Render(ExportFormat format, std::span<const ExportedTensor> tensors);

}  // namespace calibrant
