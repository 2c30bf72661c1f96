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
  command.add_option("--axis", settings.axis,
                     "The channel axis. A negative axis counts from the end. Default: the\n"
                     "tensor's own axis, or none for a new tensor");
  CLI::App& created = *command.add_option_group(
      "Settings", "These are fixed when the tensor is created, and need not be repeated");
  created.add_option_function<std::string>(
      "--window",
      [&](const std::string& text) {
        settings.window = OrThrow("--window", WindowSpec::Parse(text));
      },
      "Which steps the statistics cover: all, last:N for the newest N, or\n"
      "decay:D to weigh each step D times the next. Default: all");
  AddEnumFlag<HistogramMode>(created, "--histogram", settings.histogram,
                             "Keep one histogram for the tensor, one for each channel, or none.\n"
                             "Default: tensor");
  created
      .add_option_function<std::pair<float, float>>(
          "--valid-range",
          [&](const std::pair<float, float>& ends) {
            settings.valid_range = {ends.first, ends.second};
          },
          "Leave finite values outside this range out of the statistics, and\n"
          "count them as excluded. Default: no limits")
      ->delimiter(',')
      ->type_name("MIN,MAX");
  created.add_flag("--keep-last", settings.keep_last,
                   "Keep the values of the newest batch, up to 64 MiB");
  AddTrialFlag(created, settings.trials);

  Description& description = settings.description;
  CLI::App& about = *command.add_option_group(
      "Description", "What the tensor is in its model, for exports and the dashboard");
  AddEnumFlag<Role>(about, "--role", description.role,
                    "What the tensor is to its module. Default: unknown");
  AddEnumFlag<DType>(about, "--dtype", description.dtype,
                     "The tensor's element type in the model. Default: unknown");
  about.add_option("--module", description.module,
                   "The path of the tensor's module in the model. Default: unknown");
  about.add_option("--order", description.order,
                   "The tensor's place in the order of execution, from 0. Default: unknown");
  about.add_flag_callback(
      "--training", [&] { description.training = true; },
      "Mark the tensor's model as being trained, which changes what counts as\n"
      "an incident");
}

void AddInputFlags(CLI::App& command, Arguments& arguments) {
  AddSettingsFlags(command, arguments.settings);
  command.add_option("--step", arguments.step,
                     "The step that the data belongs to. Default: each file is a new step,\n"
                     "after the tensor's newest");
  AddPairs(command, "--label", "KEY=VALUE", arguments.labels,
           "Add a label that says who is sending. May be repeated. Default: only\n"
           "job, host and rank, from the environment");
  CLI::App& text = *command.add_option_group(
      "Text files", "A text file's layout is detected. Use these flags where it is ambiguous");
  text.add_option_function<std::string>(
          "--decimal-mark",
          [&](const std::string& mark) {
            arguments.text.decimal_mark = mark == "comma" ? ',' : '.';
          },
          "The mark before the fraction of a number. Default: detected")
      ->check(CLI::IsMember({"point", "comma"}));
  text.add_flag_callback(
      "--header", [&] { arguments.text.header = true; },
      "Read the first full row as the names of the columns");
  text.add_flag_callback(
      "--no-header", [&] { arguments.text.header = false; },
      "Read the first row of numbers as data, and not as a header");
  text.add_option_function<std::vector<std::string>>(
          "--columns",
          [&](const std::vector<std::string>& all) {
            std::ranges::transform(all, std::back_inserter(arguments.text.columns),
                                   ColumnChoice::Of);
          },
          "The columns to read, with commas between: headings, numbers from 1, or\n"
          "ranges such as 2-5. Default: detected")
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
      "What separates the cells: one character, or one of the words comma,\n"
      "semicolon, tab, bar, space and blanks. blanks means any run of spaces\n"
      "and tabs. Default: detected");
  text.add_option("--skip-lines", arguments.text.skipped_lines,
                  "Skip this many lines at the top of the file. Default: 0")
      ->check(CLI::Range(0, 1'000'000'000).description(""));
  text.add_flag("--keep-empty-rows", arguments.text.keep_empty_rows,
                "Count an empty row as missing values, instead of skipping it");
}

CLI::App& AddCommand(CLI::App& app, Arguments& arguments, Command command, const char* name,
                     const char* help) {
  CLI::App& sub = *app.add_subcommand(name, help);
  sub.preparse_callback([&arguments, command](size_t /*count*/) { arguments.command = command; });
  return sub;
}

void AddCommonFlags(CLI::App& app, Arguments& arguments) {
  app.add_option("--address", arguments.address,
                 "The server's HOST:PORT, or those of several replicas with commas\n"
                 "between. Default: $CALIBRANT_ADDRESS, else 127.0.0.1:7807");
  const auto tls = [&arguments]() -> TlsOptions& {
    return arguments.tls ? *arguments.tls : arguments.tls.emplace();
  };
  const auto add_file = [&](const char* flag, std::string TlsOptions::*path, const char* help) {
    app.add_option_function<std::string>(
           flag, [=](const std::string& file) { tls().*path = file; }, help)
        ->type_name("FILE");
  };
  app.add_flag_callback(
      "--tls", [=] { tls(); },
      "Connect over TLS. --tls-ca, --tls-cert and --tls-key each imply it");
  add_file("--tls-ca", &TlsOptions::ca,
           "Trust the certificate authorities in this PEM file.\n"
           "Default: $CALIBRANT_TLS_CA, else the usual root certificates");
  add_file("--tls-cert", &TlsOptions::cert,
           "The PEM file with this client's certificate, for mutual TLS");
  add_file("--tls-key", &TlsOptions::key, "The PEM file with the private key for --tls-cert");
  app.add_option("--timeout", arguments.timeout_seconds,
                 "How many seconds to wait for a server that becomes unreachable during\n"
                 "the command. Default: 30")
      ->check(CLI::Range(0, 1'000'000).description(""));
  app.add_flag("--json", arguments.json, "Print the result as JSON");
}

void DefineScopeCommands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](Command command, const char* name, const char* help) -> CLI::App& {
    CLI::App& sub = AddCommand(app, arguments, command, name, help);
    sub.add_option("SCOPE", arguments.name)
        ->required(command != Command::kList && command != Command::kReport &&
                   command != Command::kIncidents);
    return sub;
  };
  add(Command::kList, "list", "List the tensors in a scope, or in all scopes")
      .add_option("--match", arguments.match,
                  "List only the tensors whose names, relative to the scope, match this\n"
                  "shell pattern, such as 'layer*'. Default: all");
  add(Command::kReport, "report", "Rank a scope's tensors by what quantizing would cost");
  add(Command::kIncidents, "incidents", "Show where the runs in a scope went wrong")
      .add_flag("-f,--follow", arguments.follow, "Keep printing new incidents until interrupted");

  CLI::App& snapshot =
      add(Command::kSnapshot, "snapshot", "Take a snapshot of a scope, or list its snapshots");
  CLI::Option* tag =
      snapshot.add_option("TAG", arguments.snapshot,
                          "The tag that names the snapshot. Without a tag, the command lists the\n"
                          "scope's snapshots");
  snapshot
      .add_flag("--delete", arguments.delete_snapshot,
                "Delete the snapshot TAG instead of taking it")
      ->needs(tag);
  add(Command::kRestore, "restore", "Roll a scope back to a snapshot")
      .add_option("TAG", arguments.snapshot)
      ->required();
  add(Command::kCompare, "compare", "Show how far each tensor has drifted since a snapshot")
      .add_option("TAG", arguments.snapshot)
      ->required();

  CLI::App& exported = add(Command::kExport, "export", "Write a scope's ranges for another tool");
  AddEnumFlag<ExportFormat>(exported, "--to", arguments.export_format,
                            "The format of the file, which depends on the tool that will load it")
      ->required();
  exported.add_option("-o,--output", arguments.output, "The file to write")->required();
  AddPairs(exported, "--rename", "FROM=TO", arguments.rename,
           "Export the tensor FROM, named relative to the scope, under the name\n"
           "TO. May be repeated");
  exported
      .add_option_function<std::string>(
          "--missing", [&](const std::string& what) { arguments.skip_missing = what == "skip"; },
          "Whether to fail on, or to skip, a tensor that has no data or that the\n"
          "format cannot express. Default: error")
      ->check(CLI::IsMember({"error", "skip"}));
  AddEnumFlag<Levels>(exported, "--levels", arguments.levels,
                      "With --to pytorch: signed for qint8, or unsigned for quint8.\n"
                      "Default: signed for a symmetric recipe, else unsigned");
  exported.add_option("--tensorrt-version", arguments.tensorrt_version,
                      "With --to tensorrt: the version of TensorRT that will read the\n"
                      "calibration cache. Default: 8.6.1");
}

void DefineCommands(CLI::App& app, Arguments& arguments, Recipe& recipe) {
  constexpr const char* kNameHelp =
      "The tensor's name, such as resnet/conv1. For a .npz file or a\n"
      "checkpoint, the scope to put its tensors in";
  constexpr const char* kFileHelp =
      "A .npy, .npz or .safetensors file, a sharded checkpoint, or a table as\n"
      "text, such as CSV";

  CLI::App& observe = AddCommand(app, arguments, Command::kObserve, "observe",
                                 "Add the values in files to a tensor's statistics");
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
  quantize.add_option("-o,--output", arguments.output,
                      "Write the quantized values to this .npy file, or to a .npz file if\n"
                      "there are several tensors. Default: write no file");
  quantize.add_flag("--no-update", arguments.no_update,
                    "Quantize by the current range, and do not add the file to the\n"
                    "statistics");
  AddInputFlags(quantize, arguments);

  CLI::App& get = AddCommand(app, arguments, Command::kGet, "get",
                             "Show a tensor's statistics, range and histogram");
  get.add_option("NAME", arguments.name, "The tensor's name, such as resnet/conv1")->required();

  CLI::App& declare = AddCommand(app, arguments, Command::kDeclare, "declare",
                                 "Create a tensor, or set its default recipe");
  declare.add_option("NAME", arguments.name, "The tensor's name, such as resnet/conv1")->required();
  AddSettingsFlags(declare, arguments.settings);

  CLI::App& remove =
      AddCommand(app, arguments, Command::kDelete, "delete", "Delete a tensor or a scope");
  remove.add_option("NAME", arguments.name, "The tensor's name, or a scope with --recursive")
      ->required();
  remove.add_flag("-r,--recursive", arguments.recursive,
                  "Also delete every tensor in the scope NAME, and its snapshots");

  DefineScopeCommands(app, arguments);
  AddCommand(app, arguments, Command::kBackup, "backup", "Write all the server's state to a file")
      .add_option("-o,--output", arguments.output, "The file to write")
      ->required();
  AddCommand(app, arguments, Command::kLoad, "load", "Fill an empty server from a backup")
      .add_option("FILE", arguments.files, "A file that `calibrant backup` wrote")
      ->required()
      ->expected(1);
  for (const char* name : {"observe", "quantize", "get", "declare", "list", "report", "export"}) {
    AddRecipeFlags(*app.get_subcommand(name), recipe);
  }
  for (const char* name : {"get", "list"}) {
    app.get_subcommand(name)
        ->add_option("--quantiles", arguments.quantiles,
                     "Also show these quantiles, each from 0 to 1, such as 0.01,0.5")
        ->delimiter(',')
        ->allow_extra_args(false);
  }
  for (const char* name : {"quantize", "get", "list", "report", "export"}) {
    app.get_subcommand(name)->add_option(
        "--snapshot", arguments.snapshot,
        "Read the snapshot with this tag, and change nothing. Default: the\n"
        "current state");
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
  app.footer(
      "If the server needs a token, set $CALIBRANT_TOKEN. There is no flag for the token,\n"
      "because other users can see a command line.");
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
