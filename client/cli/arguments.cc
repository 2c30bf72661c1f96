#include "client/cli/arguments.h"

#include <CLI/CLI.hpp>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

using Command = Arguments::Command;

// CLI11 reports errors by exception.
template <typename T>
T OrThrow(const char* flag, absl::StatusOr<T> parsed) {
  if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(MessageOf(parsed.status())));
  return *std::move(parsed);
}

void AddRecipeFlags(CLI::App& command, Recipe& recipe) {
  CLI::App& group =
      *command.add_option_group("Recipe", "With none of these, the name's own recipe applies");
  group.add_option_function<std::string>(
      "--method",
      [&](const std::string& name) { recipe.method = OrThrow("--method", ParseMethod(name)); },
      "sigma (the default), minmax or fixed");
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
  // They have one value each so far, and are accepted so that scripts can be explicit.
  group.add_option("--format", "The number format")
      ->type_name("TEXT")
      ->check(CLI::IsMember({"int"}));
  group.add_option("--convention", "Whose arithmetic to match")
      ->type_name("TEXT")
      ->check(CLI::IsMember({"tensorflow"}));
}

void AddInputFlags(CLI::App& command, Arguments& arguments) {
  SettingsFlags& settings = arguments.settings;
  command.add_option("--axis", settings.axis, "The channel axis; negative counts from the end");
  command.add_option("--step", arguments.step, "The step that the data belongs to (the next)");

  CLI::App& created = *command.add_option_group("Settings", "Fixed when the name is created");
  created.add_option_function<std::string>(
      "--window",
      [&](const std::string& text) {
        settings.window = OrThrow("--window", WindowSpec::Parse(text));
      },
      "all (the default), last:N or decay:D");
  created
      .add_option_function<std::string>(
          "--histogram",
          [&](const std::string& name) {
            for (const auto mode :
                 {HistogramMode::kTensor, HistogramMode::kChannel, HistogramMode::kNone}) {
              if (name == NameOf(mode)) settings.histogram = mode;
            }
          },
          "Which histograms to keep (tensor)")
      ->check(CLI::IsMember({"tensor", "channel", "none"}));
  created
      .add_option_function<std::pair<float, float>>(
          "--valid-range",
          [&](const std::pair<float, float>& ends) {
            settings.valid_range = {ends.first, ends.second};
          },
          "Values outside it count as excluded")
      ->delimiter(',')
      ->type_name("MIN,MAX");
  created.add_flag("--keep-last", settings.keep_last, "Keep the newest batch itself");

  CLI::App& text = *command.add_option_group("Text files", "Needed only where a file is ambiguous");
  text.add_option_function<std::string>(
          "--decimal-mark",
          [&](const std::string& mark) {
            arguments.text.decimal_mark = mark == "comma" ? ',' : '.';
          },
          "What separates the fraction")
      ->check(CLI::IsMember({"point", "comma"}));
  text.add_flag_callback(
      "--header", [&] { arguments.text.header = true; }, "The first full row names the columns");
  text.add_flag_callback(
      "--no-header", [&] { arguments.text.header = false; }, "The first row of numbers is data");
}

CLI::App& AddCommand(CLI::App& app, Arguments& arguments, Command command, const char* name,
                     const char* help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  sub.preparse_callback([&arguments, command](size_t /*count*/) { arguments.command = command; });
  return sub;
}

void AddCommonFlags(CLI::App& app, Arguments& arguments) {
  app.add_option("--address", arguments.address,
                 "The server ($CALIBRANT_ADDRESS, else 127.0.0.1:7807)");
  app.add_option("--timeout", arguments.timeout_seconds,
                 "Seconds to wait for a server that is lost (30)")
      ->check(CLI::Range(0, 1'000'000).description(""));
  app.add_flag("--json", arguments.json, "Print JSON");
}

void DefineCommands(CLI::App& app, Arguments& arguments, Recipe& recipe) {
  constexpr const char* kNameHelp =
      "scope/name, or the scope for the tensors of a .npz or .safetensors file";
  constexpr const char* kFileHelp = ".npy, .npz, .safetensors or numeric text";

  CLI::App& observe =
      AddCommand(app, arguments, Command::kObserve, "observe", "Add files to a name's statistics");
  observe.add_option("NAME", arguments.name, kNameHelp)->required();
  observe.add_option("FILE", arguments.files, kFileHelp)->required();
  AddInputFlags(observe, arguments);

  CLI::App& quantize = AddCommand(app, arguments, Command::kQuantize, "quantize",
                                  "Observe a file, and fake-quantize it");
  quantize.add_option("NAME", arguments.name, kNameHelp)->required();
  quantize
      .add_option_function<std::string>(
          "FILE", [&](const std::string& file) { arguments.files = {file}; }, kFileHelp)
      ->required();
  quantize.add_option("-o,--output", arguments.output, "The .npy to write, or .npz for a scope");
  quantize.add_flag("--no-update", arguments.no_update,
                    "Use the current range, and observe nothing");
  AddInputFlags(quantize, arguments);

  CLI::App& get = AddCommand(app, arguments, Command::kGet, "get",
                             "Show a name's statistics, range and histogram");
  get.add_option("NAME", arguments.name, "scope/name")->required();

  CLI::App& list = AddCommand(app, arguments, Command::kList, "list", "Show the names in a scope");
  list.add_option("SCOPE", arguments.name, "Default all");

  CLI::App& remove =
      AddCommand(app, arguments, Command::kDelete, "delete", "Delete a name or a scope");
  remove.add_option("NAME", arguments.name, "scope/name, or a scope with --recursive")->required();
  remove.add_flag("-r,--recursive", arguments.recursive, "Also delete every name under NAME");

  for (CLI::App* each : {&observe, &quantize, &get, &list}) AddRecipeFlags(*each, recipe);
  for (CLI::App* each : {&app, &observe, &quantize, &get, &list, &remove})
    AddCommonFlags(*each, arguments);
}

}  // namespace

std::variant<Arguments, int> ParseArguments(int argc, char** argv) {
  CLI::App app("Streams tensors to calibrant-server, and reads their quantization ranges.",
               "calibrant");
  app.set_version_flag("--version", CALIBRANT_VERSION);
  app.require_subcommand(0, 1);
  Arguments arguments;
  Recipe recipe;
  DefineCommands(app, arguments, recipe);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
    const CLI::App& command = *app.get_subcommands().front();
    if (arguments.command == Command::kDelete) return arguments;
    const CLI::App& group = *command.get_option_group("Recipe");
    if (group.count_all() == 0) return arguments;
    if (group.count("--method") == 0 && group.count("--min") + group.count("--max") > 0)
      recipe.method = Method::kFixed;
    if (const absl::Status status = recipe.Validate(); !status.ok()) {
      throw CLI::ValidationError(TensorLabel(arguments.name), std::string(MessageOf(status)));
    }
    arguments.recipe = recipe;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return arguments;
}

}  // namespace calibrant::cli
