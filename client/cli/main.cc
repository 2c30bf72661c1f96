// calibrant: the command-line client.
#include <cstdio>
#include <set>
#include <thread>
#include <tuple>

#include "client/cli/arguments.h"
#include "client/cli/inputs.h"
#include "client/cli/json.h"
#include "client/cli/quantize.h"
#include "client/cli/tables.h"
#include "common/files/file.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

// Each command returns what to print.
using Output = absl::StatusOr<std::string>;

// Larger tensors are read again from their file if they have to be resent.
constexpr int64_t kResendBufferBytes = 16 << 20;

constexpr std::chrono::seconds kFollowPeriod(1);

absl::Status Print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write to standard output");
}

absl::StatusOr<Client> Connect(const Arguments& arguments) {
  const std::chrono::milliseconds timeout(static_cast<int64_t>(arguments.timeout_seconds * 1000));
  return Client::Connect({.address = arguments.address,
                          .tls = arguments.tls,
                          .labels = arguments.labels,
                          .connect_timeout = std::chrono::seconds(3),
                          .reconnect_timeout = timeout,
                          .resend_buffer_bytes = kResendBufferBytes,
                          .read_ahead = false,
                          .on_warning = Warn});
}

Output Observe(const Client& client, const Arguments& arguments) {
  Progress progress;
  ASSIGN_OR_RETURN(std::vector<Input> inputs, OpenInputs(arguments, progress));
  RETURN_IF_ERROR(FitToNames(client, arguments, inputs));
  for (const Input& input : inputs) {
    RETURN_IF_ERROR(client.Observe(input.name, WithProgress(input, progress), input.options));
  }
  RETURN_IF_ERROR(client.Flush());

  std::vector<Stats> all;
  std::set<std::string_view> seen;
  for (const Input& input : inputs) {
    if (!seen.insert(KeyOf(input.name)).second) continue;
    ASSIGN_OR_RETURN(all.emplace_back(),
                     Annotate(client.Get(input.name, {.recipe = arguments.recipe}),
                              "the data was counted, but"));
  }
  return arguments.json ? ToJson(all, all.size() > 1 || inputs[0].tensor.key.has_value())
                        : ToTable(all);
}

Output Quantize(const Client& client, const Arguments& arguments) {
  Progress progress;
  ASSIGN_OR_RETURN(std::vector<Input> inputs, OpenInputs(arguments, progress));
  // Checkpoints hold counters and indices beside their weights.
  const auto is_integer = [](const Input& input) { return !IsFloat(input.tensor.source.dtype); };
  if (!std::ranges::all_of(inputs, is_integer)) {
    for (const Input& input : inputs) {
      if (is_integer(input))
        Warn(TensorLabel(input.name) + ": left out, as it is not floating-point");
    }
    std::erase_if(inputs, is_integer);
  }
  RETURN_IF_ERROR(FitToNames(client, arguments, inputs));
  ASSIGN_OR_RETURN(const auto results, QuantizeInputs(client, arguments, inputs, progress));
  return arguments.json ? ToJson(results, inputs[0].tensor.key.has_value()) : ToTable(results);
}

Output Get(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(
      const Stats stats,
      client.Get(arguments.name, {arguments.recipe, !arguments.json, arguments.snapshot,
                                  !arguments.json, arguments.quantiles}));
  return arguments.json ? ToJson({&stats, 1}, false) : Describe(stats);
}

// `what` names the rows, for when there are none.
template <typename T>
Output Rows(const absl::StatusOr<std::vector<T>>& all, const Arguments& arguments,
            std::string_view what = "tensors") {
  if (!all.ok()) return all.status();
  if (arguments.json) return ToJson(*all);
  if (!all->empty()) return ToTable(*all);
  return arguments.name.empty() ? fmt::format("no {} yet\n", what)
                                : fmt::format("no {} in scope {}\n", what, arguments.name);
}

Output List(const Client& scope, const Arguments& arguments) {
  return Rows(
      scope.List({arguments.recipe, arguments.snapshot, arguments.match, arguments.quantiles}),
      arguments, arguments.match.empty() ? "tensors" : "matching tensors");
}

Output Declare(const Client& client, const Arguments& arguments) {
  const absl::StatusOr<Stats> before = client.Get(arguments.name, {.recipe = Recipe()});
  Settings settings = arguments.settings.Over(before.ok() ? before->settings : Settings());
  if (arguments.settings.axis) settings.axis = arguments.settings.axis;
  settings.recipe = arguments.recipe;
  RETURN_IF_ERROR(client.Declare(arguments.name, settings));
  ASSIGN_OR_RETURN(const Stats stats, client.Get(arguments.name));
  return arguments.json ? ToJson({&stats, 1}, false) : Describe(stats);
}

Output TakeSnapshot(const Client& scope, const Arguments& arguments) {
  if (arguments.delete_snapshot) {
    RETURN_IF_ERROR(scope.DeleteSnapshot(arguments.snapshot));
    return arguments.json ? "{}\n" : "deleted the snapshot\n";
  }
  if (arguments.snapshot.empty()) return Rows(scope.Snapshots(), arguments, "snapshots");
  ASSIGN_OR_RETURN(const Snapshot snapshot, scope.CreateSnapshot(arguments.snapshot));
  return arguments.json ? ToJson({&snapshot, 1}, false) : ToTable({&snapshot, 1});
}

std::string TensorCount(std::string_view verb, int64_t count, const Arguments& arguments) {
  if (arguments.json) return fmt::format("{{\"tensor_count\": {}}}\n", count);
  return fmt::format("{} {} tensor{}\n", verb, count, count == 1 ? "" : "s");
}

Output Restore(const Client& scope, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const int64_t count, scope.Restore(arguments.snapshot));
  return TensorCount("restored", count, arguments);
}

Output Compare(const Client& scope, const Arguments& arguments) {
  absl::StatusOr<std::vector<Comparison>> all = scope.Compare(arguments.snapshot);
  if (all.ok()) std::ranges::stable_sort(*all, std::greater<>(), &Comparison::drift);
  return Rows(all, arguments);
}

// Prints each incident once. One that takes another's place is new.
absl::Status FollowIncidents(const Client& scope, bool json) {
  std::set<std::tuple<IncidentKind, std::string, int64_t, Time>> printed;
  for (;; std::this_thread::sleep_for(kFollowPeriod)) {
    ASSIGN_OR_RETURN(const std::vector<Incident> all, scope.Incidents());
    for (const Incident& each : all) {
      if (printed.emplace(each.kind, each.name, each.step, each.time).second)
        RETURN_IF_ERROR(Print(json ? ToJsonLine(each) : ToTable({&each, 1})));
    }
  }
}

Output ShowIncidents(const Client& scope, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<Incident> all, scope.Incidents());
  // A mistyped scope must not pass for a healthy run.
  bool is_empty = false;
  if (all.empty()) {
    ASSIGN_OR_RETURN(const std::vector<Stats> tensors, scope.List({.recipe = Recipe()}));
    is_empty = tensors.empty();
  }
  if (is_empty && (arguments.follow || arguments.json)) Warn("the scope holds no tensors yet");
  if (arguments.follow) return FollowIncidents(scope, arguments.json);
  return Rows<Incident>(all, arguments, is_empty ? "tensors" : "incidents");
}

Output Export(const Client& scope, const Arguments& arguments) {
  ASSIGN_OR_RETURN(
      const Exported exported,
      scope.Export(arguments.export_format,
                   {arguments.recipe, arguments.snapshot, arguments.rename, arguments.skip_missing,
                    arguments.levels, arguments.tensorrt_version}));
  const std::string label = Printable(arguments.output);
  ASSIGN_OR_RETURN(const auto file, Annotate(OutputFile::Create(arguments.output), label));
  RETURN_IF_ERROR(Annotate(file->Write(0, std::as_bytes(std::span(exported.data))), label));
  RETURN_IF_ERROR(Annotate(file->Commit(), label));
  for (const std::string& name : exported.skipped_names) Warn(TensorLabel(name) + ": left out");
  for (const std::string& warning : exported.warnings) Warn(warning);
  return arguments.json ? ToJson(exported) : fmt::format("wrote {}\n", label);
}

Output Delete(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const int64_t count, client.Delete(arguments.name, arguments.recursive));
  if (arguments.json) return fmt::format("{{\"deleted_count\": {}}}\n", count);
  return fmt::format("deleted {} tensor{}\n", count, count == 1 ? "" : "s");
}

Output Backup(const Client& client, const Arguments& arguments) {
  const std::string label = Printable(arguments.output);
  ASSIGN_OR_RETURN(const auto file, Annotate(OutputFile::Create(arguments.output), label));
  int64_t bytes = 0;
  RETURN_IF_ERROR(client.Backup([&](int64_t offset, std::span<const std::byte> data) {
    bytes += std::ssize(data);
    return Annotate(file->Write(offset, data), label);
  }));
  RETURN_IF_ERROR(Annotate(file->Commit(), label));
  return arguments.json ? fmt::format("{{\"size_bytes\": {}}}\n", bytes)
                        : fmt::format("wrote {}\n", label);
}

Output Load(const Client& client, const Arguments& arguments) {
  const std::string label = Printable(arguments.files[0]);
  ASSIGN_OR_RETURN(const Bytes file, Annotate(OpenFile(arguments.files[0]), label));
  ASSIGN_OR_RETURN(const int64_t count, Annotate(client.Load(file.size, file.read), label));
  return TensorCount("loaded", count, arguments);
}

Output Run(const Client& client, const Arguments& arguments) {
  using enum Arguments::Command;
  const Client scope = client.Scope(arguments.name);
  switch (arguments.command) {
    case kObserve: return Observe(client, arguments);
    case kQuantize: return Quantize(client, arguments);
    case kGet: return Get(client, arguments);
    case kDeclare: return Declare(client, arguments);
    case kList: return List(scope, arguments);
    case kReport: return Rows(MakeReport(client, arguments), arguments);
    case kSnapshot: return TakeSnapshot(scope, arguments);
    case kRestore: return Restore(scope, arguments);
    case kCompare: return Compare(scope, arguments);
    case kIncidents: return ShowIncidents(scope, arguments);
    case kExport: return Export(scope, arguments);
    case kBackup: return Backup(client, arguments);
    case kLoad: return Load(client, arguments);
    case kDelete: break;
  }
  return Delete(client, arguments);
}

absl::Status ConnectAndRun(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const std::string output, Run(client, arguments));
  return Print(output);
}

}  // namespace
}  // namespace calibrant::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a fault in the flags' definition throws.
int main(int argc, char** argv) {
  const auto parsed = calibrant::cli::ParseArguments(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const absl::Status status = calibrant::cli::ConnectAndRun(std::get<0>(parsed));
  if (!status.ok()) calibrant::cli::Warn(calibrant::MessageOf(status));
  return status.ok() ? 0 : 1;
}
