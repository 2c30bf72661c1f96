// calibrant-server: reads its flags, and serves until SIGTERM or SIGINT.
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "kernels/base/status.h"
#include "server/app/flags.h"
#include "server/app/server.h"
#include "server/app/tuning.h"
#include "server/devices/open.h"
#include "server/limits/periodic.h"

namespace calibrant {
namespace {

// The second is for a fault of the command line, which no restart can mend.
constexpr int kFailed = 1;
constexpr int kMisconfigured = 2;

int Exit(int exit_status, const absl::Status& status) {
  spdlog::error("{}", MessageOf(status));
  return exit_status;
}

// Batches that are not durable were never acknowledged, so their clients still have them.
std::jthread ExitAfter(std::chrono::milliseconds time) {
  return std::jthread([time](const std::stop_token& stop) {
    if (!Rest(stop, time)) return;
    spdlog::error("the store has not answered in time, so the server ends without it");
    std::_Exit(kFailed);
  });
}

int Serve(const ServerFlags& flags) {
  // Blocked before any thread starts, so that only sigwait below sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead, and that is logged.
  TuneProcess();

  absl::StatusOr<Credentials> credentials = Server::Check(flags.server);
  if (!credentials.ok()) return Exit(kMisconfigured, credentials.status());
  auto backend = OpenDevice(flags.device);
  if (absl::IsInvalidArgument(backend.status())) return Exit(kMisconfigured, backend.status());
  if (!backend.ok()) return Exit(kFailed, backend.status());
  auto store = Store::Open(flags.store, flags.store_timeout);
  if (absl::IsInvalidArgument(store.status())) return Exit(kMisconfigured, store.status());
  if (!store.ok()) return Exit(kFailed, store.status());
  const std::string device = (*backend)->device();
  spdlog::info("kernels run on {} ({}); the store is {}", device, (*backend)->description(),
               Store::Describe(flags.store));
  auto server =
      Server::Start(flags.server, *std::move(store), *std::move(backend), *std::move(credentials));
  if (!server.ok()) return Exit(kFailed, server.status());
  fmt::print("ready grpc={} http={} device={}\n", (*server)->grpc_address(),
             (*server)->http_address(), device);
  std::fflush(stdout);

  int received = 0;
  sigwait(&stop_signals, &received);
  spdlog::info("draining and committing");
  const std::jthread deadline = ExitAfter(Server::kDrainTime + flags.store_timeout);
  server->reset();
  return 0;
}

int Main(int argc, char** argv) {
  const auto parsed = ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& flags = std::get<ServerFlags>(parsed);
  spdlog::set_default_logger(spdlog::stderr_color_mt("calibrant"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(flags.log_level));
  return Serve(flags);
}

}  // namespace
}  // namespace calibrant

// NOLINTNEXTLINE(bugprone-exception-escape): only a fault in the flags' definition throws.
int main(int argc, char** argv) { return calibrant::Main(argc, argv); }
