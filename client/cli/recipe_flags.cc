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
  CLI::App& group = *command.add_option_group(
      "Recipe",
      "How to quantize. If none of these flags is given, the tensor's own recipe applies");
  AddEnumFlag<Method>(group, "--method", recipe.method,
                      "How the range is found. Default: sigma, but minmax for float formats,\n"
                      "blocks and compressed-tensors");
  group.add_option("--percentile", recipe.percentile,
                   "The percentage of the values that the range holds. Implies --method\n"
                   "percentile. Default: 99.99");
  group.add_option("-k,--k", recipe.k,
                   "With --method sigma: how many standard deviations the range reaches on\n"
                   "each side of the mean. Default: 3");
  group
      .add_option("--min", recipe.min,
                  "The lower end of a fixed range: one number, or one for each channel\n"
                  "with commas between. Implies --method fixed")
      ->delimiter(',')
      ->allow_extra_args(false);
  group
      .add_option("--max", recipe.max,
                  "The upper end of a fixed range: one number, or one for each channel\n"
                  "with commas between. Implies --method fixed")
      ->delimiter(',')
      ->allow_extra_args(false);
  group.add_option("--bits", recipe.bits,
                   "With --format int: the bits for each value, from 2 to 16. Default: 8");
  group.add_flag("--narrow-range", recipe.narrow_range, "Leave the lowest integer level unused");
  group.add_flag("--symmetric", recipe.symmetric, "Centre the range on zero");
  group.add_flag("--per-channel", recipe.per_channel,
                 "Find a range for each channel. The tensor needs a channel axis");
  group.add_option("--decimals", recipe.decimals,
                   "Round the range's ends to this many decimals. Default: no rounding");
  AddEnumFlag<Format>(group, "--format", recipe.format,
                      "The number format to quantize to. Default: int");
  AddEnumFlag<Convention>(group, "--convention", recipe.convention,
                          "The library whose arithmetic to match. Default: tensorflow, but\n"
                          "torchao for MX formats and compressed-tensors for other blocks");
  AddEnumFlag<ScaleRule>(group, "--scale-rule", recipe.scale_rule,
                         "With an MX format: how to choose the power of two that scales a block.\n"
                         "Default: floor");
  group.add_option("--group-size", recipe.group_size,
                   "Quantize in blocks, with one scale for each group of this many values\n"
                   "along the last axis");
  group
      .add_option_function<std::pair<int, int>>(
          "--block",
          [&](const std::pair<int, int>& sizes) {
            recipe.block = {sizes.first, sizes.second};
          },
          "Quantize in blocks, with one scale for each tile of this size in the\n"
          "last two axes")
      ->delimiter(',')
      ->type_name("ROWS,COLUMNS");
  group.add_flag("--per-token", recipe.per_token,
                 "Quantize in blocks, with one scale for each row along the last axis");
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
          "Measure a recipe's error on each batch. RECIPE is a format with its\n"
          "other flags, such as 'int --bits 4 --group-size 128', or 'usual' for\n"
          "eight common recipes. May be repeated. Default: no trials")
      ->type_name("RECIPE")
      ->allow_extra_args(false);
}

}  // namespace calibrant::cli
