// calibrant-server: reads its flags, and serves until SIGTERM or SIGINT.
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "kernels/base/status.h"
#include "server/device.h"
#include "server/server.h"
#include "server/store/sqlite_store.h"
#include "server/tuning.h"

namespace calibrant {
namespace {

struct Flags {
  Server::Options server;
  std::string store = "calibrant.db";
  std::string device = "auto";
  std::string log_level = "info";
};

// CLI11 ignores a variable whose value fails a check, so variables are turned
// into flags. They come first, and the last of a flag wins.
std::vector<std::string> ReversedArguments(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> arguments;
  for (const CLI::Option* option : app.get_options()) {
    const std::string& flag = option->get_single_name();
    if (flag == "help" || flag == "version") continue;
    const std::string variable =
        "CALIBRANT_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag, {{"-", "_"}}));
    const char* value = std::getenv(variable.c_str());
    if (value != nullptr && *value != '\0')
      arguments.push_back(fmt::format("--{}={}", flag, value));
  }
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  std::ranges::reverse(arguments);
  return arguments;
}

void DefineFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default()->take_last();
  app.footer("Each flag is also a variable: --max-tensor-bytes is CALIBRANT_MAX_TENSOR_BYTES.");
  app.set_version_flag("--version", CALIBRANT_VERSION);
  app.add_option("--listen", flags.server.listen, "HOST:PORT for gRPC; port 0 picks a free one");
  app.add_option("--http", flags.server.http, "HOST:PORT for /metrics, /healthz and /readyz");
  app.add_option("--store", flags.store, "The SQLite file, created if it is missing");
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N");
  app.add_flag("--insecure", flags.server.insecure, "Allow addresses beyond loopback");
  app.add_option("--threads", flags.server.threads,
                 "Threads that summarize and quantize; 0 is one a core")
      ->check(CLI::Range(0, 1024));
  app.add_option("--max-tensor-bytes", flags.server.max_tensor_bytes,
                 "The largest tensor to quantize, such as 512MiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->type_name("SIZE")
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--log-level", flags.log_level, "The least level to log")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
}

absl::Status Serve(const Flags& flags) {
  // Blocked before any thread starts, so that only sigwait below sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  TuneProcess();

  RETURN_IF_ERROR(Server::Check(flags.server));
  if (flags.store.find("://") != std::string::npos) {
    return Unimplemented("--store takes a file; database URLs are not available in this version");
  }
  ASSIGN_OR_RETURN(auto backend, OpenDevice(flags.device));
  ASSIGN_OR_RETURN(auto store, OpenSqliteStore(flags.store));
  const std::string device = backend->device();
  spdlog::info("kernels run on {} ({}); the store is {}", device, backend->description(),
               flags.store);
  ASSIGN_OR_RETURN(const auto server,
                   Server::Start(flags.server, std::move(store), std::move(backend)));
  fmt::print("ready grpc={} http={} device={}\n", server->grpc_address(), server->http_address(),
             device);
  std::fflush(stdout);

  int received = 0;
  sigwait(&stop_signals, &received);
  spdlog::info("draining and committing");
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Keeps statistics of named tensors, and serves quantization ranges.",
               "calibrant-server");
  Flags flags;
  DefineFlags(app, flags);
  try {
    app.parse(ReversedArguments(app, argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  spdlog::set_default_logger(spdlog::stderr_color_mt("calibrant"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(flags.log_level));
  const absl::Status status = Serve(flags);
  if (!status.ok()) spdlog::error("{}", MessageOf(status));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace calibrant

// NOLINTNEXTLINE(bugprone-exception-escape): only a fault in the flags' definition throws.
int main(int argc, char** argv) { return calibrant::Main(argc, argv); }
