// calibrant-server: reads its flags, and serves until SIGTERM or SIGINT.
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "kernels/base/status.h"
#include "server/devices/open.h"
#include "server/flags.h"
#include "server/server.h"
#include "server/tuning.h"

namespace calibrant {
namespace {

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
  ASSIGN_OR_RETURN(auto backend, OpenDevice(flags.device));
  ASSIGN_OR_RETURN(auto store, Store::Open(flags.store));
  const std::string device = backend->device();
  spdlog::info("kernels run on {} ({}); the store is {}", device, backend->description(),
               Store::Describe(flags.store));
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
  const auto parsed = ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& flags = std::get<Flags>(parsed);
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
