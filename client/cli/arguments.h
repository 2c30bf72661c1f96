// What the command line asks for.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/options.h"
#include "common/export_format.h"
#include "common/files/tensor_file.h"
#include "common/settings.h"

namespace calibrant::cli {

// The settings that were given. Those left out are the tensor's own, or the
// defaults for a new one.
struct SettingsFlags {
  std::optional<int> axis;
  std::optional<WindowSpec> window;
  std::optional<HistogramMode> histogram;
  std::optional<ValidRange> valid_range;
  bool keep_last = false;
  Description description;
  std::vector<Recipe> trials;

  // `settings` with all that was given but the axis.
  Settings Over(Settings settings) const;
};

struct Arguments {
  enum class Command {
    kObserve,
    kQuantize,
    kGet,
    kList,
    kDelete,
    kDeclare,
    kReport,
    kSnapshot,
    kRestore,
    kCompare,
    kIncidents,
    kExport,
    kBackup,
    kLoad
  };

  Command command = Command::kList;
  std::string address;
  std::optional<TlsOptions> tls;
  Labels labels;
  double timeout_seconds = 30;
  bool json = false;

  std::string name;  // Or scope.
  std::vector<std::string> files;
  TextOptions text;
  SettingsFlags settings;
  std::optional<int64_t> step;
  std::optional<Recipe> recipe;  // None unless one of its flags was given.
  std::vector<double> quantiles;
  std::string match;
  std::string output;
  bool no_update = false;
  bool recursive = false;
  bool follow = false;
  std::string snapshot;  // A tag.
  bool delete_snapshot = false;
  ExportFormat export_format = ExportFormat::kJson;
  std::map<std::string, std::string> rename;
  bool skip_missing = false;
  std::optional<Levels> levels;
  std::string tensorrt_version;
};

// The arguments, or the status to exit with once help or an error is printed.
std::variant<Arguments, int> ParseArguments(int argc, char** argv);

}  // namespace calibrant::cli
