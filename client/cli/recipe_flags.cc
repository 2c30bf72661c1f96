#include "client/cli/recipe_flags.h"

#include <string>

#include "client/cli/flags.h"
#include "common/name.h"

namespace calibrant::cli {
namespace {

// The formats that models most often ship in, at about four bits and about eight.
constexpr const char* kUsualTrials[] = {
    "mxfp4",
    "nvfp4",
    "int --bits 4 --symmetric --group-size 128",
    "int --bits 4 --group-size 32",
    "mxfp6_e2m3",
    "mxfp8_e4m3",
    "fp8_e4m3 --block 128,128",
    "int --symmetric --per-token",
};

Recipe ParseTrial(const std::string& text) {
  const std::string subject = fmt::format("--trial '{}'", Printable(text));
  CLI::App parser;
  parser.set_help_flag();
  Recipe recipe;
  AddRecipeFlags(parser, recipe);
  try {
    parser.parse("--format " + text);
  } catch (const CLI::ParseError& error) {
    throw CLI::ValidationError(subject, error.what());
  }
  return *OrThrow(subject, GivenRecipe(parser, recipe));
}

}  // namespace

void AddRecipeFlags(CLI::App& command, Recipe& recipe) {
  CLI::App& group =
      *command.add_option_group("Recipe", "With none of these, the name's own recipe applies");
  AddEnumFlag<Method>(group, "--method", recipe.method,
                      "How the range is found (sigma; minmax for floats and blocks)");
  group.add_option("--percentile", recipe.percentile,
                   "For percentile: the percent of values to hold (99.99)");
  group.add_option("-k,--k", recipe.k, "For sigma: standard deviations on each side (3)");
  group
      .add_option("--min", recipe.min, "For fixed: a number, or one a channel with commas between")
      ->delimiter(',')
      ->allow_extra_args(false);
  group.add_option("--max", recipe.max, "Likewise")->delimiter(',')->allow_extra_args(false);
  group.add_option("--bits", recipe.bits, "2 to 16 (8)");
  group.add_flag("--narrow-range", recipe.narrow_range, "Leave the lowest level unused");
  group.add_flag("--symmetric", recipe.symmetric, "Centre the range on zero");
  group.add_flag("--per-channel", recipe.per_channel, "One range for each channel");
  group.add_option("--decimals", recipe.decimals, "Round the range to this many decimals");
  AddEnumFlag<Format>(group, "--format", recipe.format, "The number format (int)");
  AddEnumFlag<Convention>(group, "--convention", recipe.convention,
                          "Whose arithmetic to match (tensorflow; torchao for MX; "
                          "compressed-tensors for other blocks)");
  AddEnumFlag<ScaleRule>(group, "--scale-rule", recipe.scale_rule,
                         "For MX: which power of two scales a block (floor)");
  group.add_option("--group-size", recipe.group_size,
                   "A scale for every so many values along the last axis");
  group
      .add_option_function<std::pair<int, int>>(
          "--block",
          [&](const std::pair<int, int>& sizes) {
            recipe.block = {sizes.first, sizes.second};
          },
          "A scale for each such tile of the last two axes")
      ->delimiter(',')
      ->type_name("ROWS,COLUMNS");
  group.add_flag("--per-token", recipe.per_token, "A scale for each row along the last axis");
}

absl::StatusOr<std::optional<Recipe>> GivenRecipe(const CLI::App& command, Recipe recipe) {
  const auto groups =
      command.get_subcommands([](const CLI::App* each) { return each->get_group() == "Recipe"; });
  if (groups.empty() || groups.front()->count_all() == 0) return std::nullopt;
  if (recipe.method == Method::kDefault) {
    if (groups.front()->count("--percentile") > 0) recipe.method = Method::kPercentile;
    if (!recipe.min.empty() || !recipe.max.empty()) recipe.method = Method::kFixed;
  }
  RETURN_IF_ERROR(recipe.Validate());
  return recipe;
}

void AddTrialFlag(CLI::App& command, std::vector<Recipe>& trials) {
  const auto add = [&trials](const std::vector<std::string>& given) {
    for (const std::string& text : given) {
      if (text != "usual") {
        trials.push_back(ParseTrial(text));
        continue;
      }
      for (const char* usual : kUsualTrials) trials.push_back(ParseTrial(usual));
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--trial", add,
          "Measure a recipe's error on each batch: a format with its other flags, such as "
          "'int --bits 4 --group-size 128', or 'usual' for eight common ones; may be repeated")
      ->type_name("RECIPE")
      ->allow_extra_args(false);
}

}  // namespace calibrant::cli
