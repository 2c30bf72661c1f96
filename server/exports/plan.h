// What an export is asked for.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/export_format.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {

struct ExportPlan {
  std::string scope;
  ExportFormat format = ExportFormat::kJson;
  std::optional<Recipe> recipe;  // Default each tensor's own, which it must have.
  std::string snapshot;
  std::map<std::string, std::string> rename;  // From names relative to the scope.
  bool skip_missing = false;                  // Leave out what has no data or cannot be expressed.
  std::optional<Levels> levels;               // For kPyTorch. Default by the recipe.
  std::string tensorrt_version;               // For kTensorRt. Default 8.6.1.
};

}  // namespace calibrant
