// Recipes as the command line spells them.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ranges/recipe.h"

namespace calibrant::cli {

void AddRecipeFlags(CLI::App& command, Recipe& recipe);

// What those flags have made of `recipe`, once `command` is parsed. None if none was given.
absl::StatusOr<std::optional<Recipe>> GivenRecipe(const CLI::App& command, Recipe recipe);

// --trial takes a format and then any of a recipe's other flags, as one argument.
void AddTrialFlag(CLI::App& command, std::vector<Recipe>& trials);

}  // namespace calibrant::cli
