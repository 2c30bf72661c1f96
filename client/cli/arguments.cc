#include "client/cli/arguments.h"

#include <CLI/CLI.hpp>

#include "client/cli/flags.h"
#include "client/cli/recipe_flags.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

using Command = Arguments::Command;

void AddPairs(CLI::App& command, const char* flag, const char* form,
              std::map<std::string, std::string>& map, const char* help) {
  const auto set = [=, &map](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const size_t equals = pair.find('=');
      if (equals == std::string::npos)
        throw CLI::ValidationError(flag, fmt::format("it takes {}", form));
      map[pair.substr(0, equals)] = pair.substr(equals + 1);
    }
  };
  command.add_option_function<std::vector<std::string>>(flag, set, help)
      ->type_name(form)
      ->allow_extra_args(false);
}

void AddSettingsFlags(CLI::App& command, SettingsFlags& settings) {
  command.add_option("--axis", settings.axis, "The channel axis; negative counts from the end");
  CLI::App& created = *command.add_option_group("Settings", "Fixed when the name is created");
  created.add_option_function<std::string>(
      "--window",
      [&](const std::string& text) {
        settings.window = OrThrow("--window", WindowSpec::Parse(text));
      },
      "all (the default), last:N or decay:D");
  AddEnumFlag<HistogramMode>(created, "--histogram", settings.histogram,
                             "Which histograms to keep (tensor)");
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
  AddTrialFlag(created, settings.trials);

  Description& description = settings.description;
  CLI::App& about = *command.add_option_group("Description", "What the tensor is, for exports");
  AddEnumFlag<Role>(about, "--role", description.role, "What it is to its module");
  AddEnumFlag<DType>(about, "--dtype", description.dtype, "Its element type in the model");
  about.add_option("--module", description.module, "Its module's path");
  about.add_option("--order", description.order, "Its place in the order of execution, from 0");
  about.add_flag_callback(
      "--training", [&] { description.training = true; }, "Its model is learning");
}

void AddInputFlags(CLI::App& command, Arguments& arguments) {
  AddSettingsFlags(command, arguments.settings);
  command.add_option("--step", arguments.step, "The step that the data belongs to (the next)");
  AddPairs(command, "--label", "KEY=VALUE", arguments.labels,
           "Who is sending, beside job, host and rank; may be repeated");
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
  text.add_option_function<std::vector<std::string>>(
          "--columns",
          [&](const std::vector<std::string>& all) {
            std::ranges::transform(all, std::back_inserter(arguments.text.columns),
                                   ColumnChoice::Of);
          },
          "The columns to read: headings, numbers from 1, or ranges such as 2-5")
      ->delimiter(',')
      ->allow_extra_args(false);
  const std::map<std::string, char> separators = {{"comma", ','}, {"semicolon", ';'},
                                                  {"tab", '\t'},  {"bar", '|'},
                                                  {"space", ' '}, {"blanks", kBlanks}};
  text.add_option_function<std::string>(
      "--separator",
      [&, separators](const std::string& name) {
        const auto known = separators.find(name);
        if (known == separators.end() && (name.size() != 1 || name == "\""))
          throw CLI::ValidationError("--separator", "it takes one character, or its name");
        arguments.text.separator = known == separators.end() ? name[0] : known->second;
      },
      "One character; or comma, semicolon, tab, bar, space, or blanks for any run of them");
  text.add_option("--skip-lines", arguments.text.skipped_lines,
                  "Pass over so many lines at the top")
      ->check(CLI::Range(0, 1'000'000'000).description(""));
  text.add_flag("--keep-empty-rows", arguments.text.keep_empty_rows,
                "Count them as missing values");
}

CLI::App& AddCommand(CLI::App& app, Arguments& arguments, Command command, const char* name,
                     const char* help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  sub.preparse_callback([&arguments, command](size_t /*count*/) { arguments.command = command; });
  return sub;
}

void AddCommonFlags(CLI::App& app, Arguments& arguments) {
  app.add_option(
      "--address", arguments.address,
      "The server, or replicas with commas between ($CALIBRANT_ADDRESS, else 127.0.0.1:7807)");
  const auto tls = [&arguments]() -> TlsOptions& {
    return arguments.tls ? *arguments.tls : arguments.tls.emplace();
  };
  const auto add_file = [&](const char* flag, std::string TlsOptions::*path, const char* help) {
    app.add_option_function<std::string>(
           flag, [=](const std::string& file) { tls().*path = file; }, help)
        ->type_name("FILE");
  };
  app.add_flag_callback(
      "--tls", [=] { tls(); }, "Use TLS; each of the next three implies it");
  add_file("--tls-ca", &TlsOptions::ca,
           "Who signed the server's certificate ($CALIBRANT_TLS_CA, else the usual roots)");
  add_file("--tls-cert", &TlsOptions::cert, "This client's certificate, for mutual TLS");
  add_file("--tls-key", &TlsOptions::key, "Its key");
  app.add_option("--timeout", arguments.timeout_seconds,
                 "Seconds to wait for a server that is lost (30)")
      ->check(CLI::Range(0, 1'000'000).description(""));
  app.add_flag("--json", arguments.json, "Print JSON");
}

void DefineScopeCommands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](Command command, const char* name, const char* help) -> CLI::App& {
    CLI::App& sub = AddCommand(app, arguments, command, name, help);
    sub.add_option("SCOPE", arguments.name)
        ->required(command != Command::kList && command != Command::kReport &&
                   command != Command::kIncidents);
    return sub;
  };
  add(Command::kList, "list", "Show the names in a scope")
      .add_option("--match", arguments.match, "A pattern such as 'layer*', relative to the scope");
  add(Command::kReport, "report", "Rank a scope's tensors by what quantizing would cost");
  add(Command::kIncidents, "incidents", "Show where the runs in a scope went wrong")
      .add_flag("-f,--follow", arguments.follow, "Go on printing new ones, until interrupted");

  CLI::App& snapshot =
      add(Command::kSnapshot, "snapshot", "Take a snapshot of a scope, or list its snapshots");
  CLI::Option* tag = snapshot.add_option("TAG", arguments.snapshot, "Without it, they are listed");
  snapshot.add_flag("--delete", arguments.delete_snapshot, "Delete the snapshot instead")
      ->needs(tag);
  add(Command::kRestore, "restore", "Roll a scope back to a snapshot")
      .add_option("TAG", arguments.snapshot)
      ->required();
  add(Command::kCompare, "compare", "Show each name's drift since a snapshot")
      .add_option("TAG", arguments.snapshot)
      ->required();

  CLI::App& exported = add(Command::kExport, "export", "Write a scope's ranges for another tool");
  AddEnumFlag<ExportFormat>(exported, "--to", arguments.export_format, "Who will load it")
      ->required();
  exported.add_option("-o,--output", arguments.output, "The file to write")->required();
  AddPairs(exported, "--rename", "FROM=TO", arguments.rename,
           "Export a name under another; may be repeated");
  exported
      .add_option_function<std::string>(
          "--missing", [&](const std::string& what) { arguments.skip_missing = what == "skip"; },
          "For a tensor without data, or that the format cannot express (error)")
      ->check(CLI::IsMember({"error", "skip"}));
  AddEnumFlag<Levels>(exported, "--levels", arguments.levels,
                      "For pytorch: signed for qint8, unsigned for quint8 (signed if symmetric)");
  exported.add_option("--tensorrt-version", arguments.tensorrt_version,
                      "For tensorrt: the version that will read the cache (8.6.1)");
}

void DefineCommands(CLI::App& app, Arguments& arguments, Recipe& recipe) {
  constexpr const char* kNameHelp =
      "scope/name, or the scope for the tensors of a .npz file or a checkpoint";
  constexpr const char* kFileHelp =
      ".npy, .npz, .safetensors, a sharded checkpoint, or a table as text";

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

  CLI::App& declare = AddCommand(app, arguments, Command::kDeclare, "declare",
                                 "Create a name, or store its default recipe");
  declare.add_option("NAME", arguments.name, "scope/name")->required();
  AddSettingsFlags(declare, arguments.settings);

  CLI::App& remove =
      AddCommand(app, arguments, Command::kDelete, "delete", "Delete a name or a scope");
  remove.add_option("NAME", arguments.name, "scope/name, or a scope with --recursive")->required();
  remove.add_flag("-r,--recursive", arguments.recursive, "Also delete every name under NAME");

  DefineScopeCommands(app, arguments);
  AddCommand(app, arguments, Command::kBackup, "backup", "Write all the server's state to a file")
      .add_option("-o,--output", arguments.output, "The file to write")
      ->required();
  AddCommand(app, arguments, Command::kLoad, "load", "Fill an empty server from a backup")
      .add_option("FILE", arguments.files, "What `backup` wrote")
      ->required()
      ->expected(1);
  for (const char* name : {"observe", "quantize", "get", "declare", "list", "report", "export"}) {
    AddRecipeFlags(*app.get_subcommand(name), recipe);
  }
  for (const char* name : {"get", "list"}) {
    app.get_subcommand(name)
        ->add_option("--quantiles", arguments.quantiles, "From 0 to 1, such as 0.01,0.5")
        ->delimiter(',')
        ->allow_extra_args(false);
  }
  for (const char* name : {"quantize", "get", "list", "report", "export"}) {
    app.get_subcommand(name)->add_option("--snapshot", arguments.snapshot,
                                         "Read this snapshot, and change nothing");
  }
  for (CLI::App* each : app.get_subcommands({})) AddCommonFlags(*each, arguments);
  AddCommonFlags(app, arguments);
}

}  // namespace

Settings SettingsFlags::Over(Settings settings) const {
  settings.window = window.value_or(settings.window);
  settings.histogram = histogram.value_or(settings.histogram);
  if (valid_range) settings.valid_range = valid_range;
  settings.keep_last = settings.keep_last || keep_last;
  settings.description.Update(description);
  if (!trials.empty()) settings.trials = trials;
  return settings;
}

std::variant<Arguments, int> ParseArguments(int argc, char** argv) {
  CLI::App app("Streams tensors to calibrant-server, and reads their quantization ranges.",
               "calibrant");
  app.set_version_flag("--version", CALIBRANT_VERSION);
  app.require_subcommand(0, 1);
  app.footer("A token is taken from $CALIBRANT_TOKEN, where other users cannot see it.");
  Arguments arguments;
  Recipe recipe;
  DefineCommands(app, arguments, recipe);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
    arguments.no_update = arguments.no_update || !arguments.snapshot.empty();
    arguments.recipe =
        OrThrow(TensorLabel(arguments.name), GivenRecipe(*app.get_subcommands().front(), recipe));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return arguments;
}

}  // namespace calibrant::cli
