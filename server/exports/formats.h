// The exported files. Each derives its own scales from the ranges, because their
// consumers disagree. docs/exports.md describes them.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/stats.h"
#include "server/exports/plan.h"

namespace calibrant {

struct ExportedTensor {
  std::string key;  // A FileEntry's.
  Stats stats;      // With a range.
};

// The usual ending of a file's name, without its dot.
std::string_view ExtensionOf(ExportFormat format);

// Checks that the plan's options are valid, and meant for its format.
absl::Status CheckOptions(const ExportPlan& plan);

absl::Status CheckExpressible(ExportFormat format, const Recipe& recipe);

// Every tensor's recipe must be expressible.
absl::StatusOr<std::string> Render(const ExportPlan& plan, std::span<const ExportedTensor> tensors);

}  // namespace calibrant
