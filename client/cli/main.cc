// calibrant: the command-line client.
#include <cstdio>
#include <set>

#include "client/cli/arguments.h"
#include "client/cli/inputs.h"
#include "client/cli/json.h"
#include "client/cli/quantize.h"
#include "client/cli/tables.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

// Each command returns what to print.
using Output = absl::StatusOr<std::string>;

// Larger tensors are read again from their file if they have to be resent.
constexpr int64_t kResendBufferBytes = 16 << 20;

void Warn(std::string_view message) { fmt::print(stderr, "calibrant: {}\n", message); }

absl::StatusOr<Client> Connect(const Arguments& arguments) {
  const std::chrono::milliseconds timeout(static_cast<int64_t>(arguments.timeout_seconds * 1000));
  auto client = Client::Connect({.address = arguments.address,
                                 .connect_timeout = std::chrono::seconds(3),
                                 .reconnect_timeout = timeout,
                                 .resend_buffer_bytes = kResendBufferBytes});
  if (client.ok()) return client;
  return Unavailable("{}; start calibrant-server, or pass --address", MessageOf(client.status()));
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
  ASSIGN_OR_RETURN(const Stats stats,
                   client.Get(arguments.name, {arguments.recipe, !arguments.json}));
  return arguments.json ? ToJson({&stats, 1}, false) : Describe(stats);
}

Output List(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<Stats> all,
                   client.Scope(arguments.name).List(arguments.recipe));
  if (arguments.json) return ToJson(all, true);
  if (!all.empty()) return ToTable(all);
  return arguments.name.empty() ? "no tensors yet\n"
                                : fmt::format("no tensors in scope {}\n", arguments.name);
}

Output Delete(const Client& client, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const int64_t count, client.Delete(arguments.name, arguments.recursive));
  if (arguments.json) return fmt::format("{{\"deleted_count\": {}}}\n", count);
  return fmt::format("deleted {} tensor{}\n", count, count == 1 ? "" : "s");
}

Output Run(const Client& client, const Arguments& arguments) {
  switch (arguments.command) {
    case Arguments::Command::kObserve: return Observe(client, arguments);
    case Arguments::Command::kQuantize: return Quantize(client, arguments);
    case Arguments::Command::kGet: return Get(client, arguments);
    case Arguments::Command::kList: return List(client, arguments);
    case Arguments::Command::kDelete: break;
  }
  return Delete(client, arguments);
}

absl::Status ConnectAndRun(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(const std::string output, Run(client, arguments));
  if (std::fputs(output.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write to standard output");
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
