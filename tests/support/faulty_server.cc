// A real server whose commits and connections fail on request, for the Python SDK's tests.
//
//   faulty_server STORE HOST:PORT [broken]
//
// With `broken`, its device fails every summary.
//
// It prints its address, answers each line of standard input with one line, and
// drains when that ends.
//
//   lose N, doubt N    so many of the next commits fail; see StoreFaults
//   die                such a commit kills the process instead, by SIGKILL
//   http               its HTTP address
//   faults             how many of those are still to come
//   proxy BYTES SEED   the address of a new CuttingProxy
//   cuts               how many connections that has cut
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <iostream>
#include <optional>

#include "kernels/cpu/cpu_backend.h"
#include "server/app/server.h"
#include "server/store/store.h"
#include "tests/support/cutting_proxy.h"
#include "tests/support/faulty_backend.h"
#include "tests/support/faulty_store.h"

namespace calibrant {
namespace {

absl::Status Serve(const std::string& path, const std::string& address, bool broken) {
  StoreFaults faults;
  ASSIGN_OR_RETURN(auto store, OpenFaultyStore(path, faults));
  ASSIGN_OR_RETURN(
      const auto server,
      Server::Start(
          {.listen = address, .http = "127.0.0.1:0"}, std::move(store),
          broken ? std::make_unique<FaultyBackend>(FaultyBackend::Fault::kError) : NewCpuBackend(),
          Credentials()));
  std::optional<CuttingProxy> proxy;
  std::cout << server->grpc_address() << "\n" << std::flush;
  for (std::string command; std::cin >> command; std::cout << "\n" << std::flush) {
    if (int count = 0; command == "lose" || command == "doubt") {
      std::cin >> count;
      (command == "lose" ? faults.lost : faults.doubtful) = count;
    } else if (command == "die") {
      faults.on_fault = +[] { std::raise(SIGKILL); };
    } else if (command == "http") {
      std::cout << server->http_address();
    } else if (command == "faults") {
      std::cout << faults.lost + faults.doubtful;
    } else if (command == "proxy") {
      int64_t max_bytes = 0;
      unsigned seed = 0;
      std::cin >> max_bytes >> seed;
      std::cout << proxy.emplace(server->grpc_address(), max_bytes, seed).address();
    } else if (command == "cuts" && proxy) {
      std::cout << proxy->cut_count();
    } else {
      return InvalidArgument("unknown command {}", command);
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace calibrant

int main(int argc, char** argv) {
  // Standard output is for the answers.
  spdlog::set_default_logger(spdlog::stderr_color_mt("faulty_server"));
  const absl::Status status = argc >= 3 ? calibrant::Serve(argv[1], argv[2], argc > 3)
                                        : absl::InvalidArgumentError("needs STORE HOST:PORT");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
