// The parts of calibrant-server, put together.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "server/access/credentials.h"
#include "server/limits/limits.h"
#include "server/limits/memory_budget.h"
#include "server/limits/quota.h"
#include "server/metrics/fleet_metrics.h"
#include "server/store/store.h"

namespace grpc {
class Server;
}

namespace calibrant {

struct Core;
class HttpServer;
class Metrics;
class Service;
class Surveyor;
class Upkeep;
class WatchedBackend;

// Serves from Start until it is destroyed, which drains and commits.
class Server {
 public:
  struct Options {
    std::string listen = "127.0.0.1:7807";  // Port 0 picks a free one.
    std::string http = "127.0.0.1:7808";
    CredentialFiles credentials;
    bool insecure = false;  // Allow addresses beyond loopback without secure credentials.
    int threads = 0;        // That summarize and quantize. 0 is one for each core.
    int64_t max_tensor_bytes = int64_t{4} << 30;  // At most the budget's share.
    MemoryBudget memory;
    Limits limits;
    int64_t max_streams = 4096;
    std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
    std::chrono::milliseconds expire_idle_scopes{0};  // 0 is never.
    std::string tensor_metrics;  // A shell pattern: the names that get series of their own.
    SeriesCaps series_caps;
  };

  // Calls that are still open this long after the server is told to stop are cancelled.
  static constexpr std::chrono::seconds kDrainTime{10};

  // Finds the faults in `options` that can be found without starting, and loads its credentials.
  static absl::StatusOr<Credentials> Check(const Options& options);

  // `credentials` are what Check gave.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options,
                                                       std::unique_ptr<Store> store,
                                                       std::unique_ptr<Backend> backend,
                                                       Credentials credentials);
  ~Server();

  // With the ports that were bound.
  const std::string& grpc_address() const { return grpc_address_; }
  const std::string& http_address() const { return http_address_; }

 private:
  Server(Credentials credentials, int64_t held_bytes);
  absl::Status OpenCore(const Options& options, std::unique_ptr<Store> store);

  // Logs it if the store has become writable, or has ceased to be.
  void NoteStoreHealth(const absl::Status& health);
  bool IsReady() const;
  absl::Status ServeHttp(const Options& options);
  absl::Status ServeGrpc(const Options& options);

  std::atomic<bool> serving_ = false;
  std::atomic<bool> store_was_writable_ = true;
  std::string grpc_address_;
  std::string http_address_;

  // Each uses those before it.
  const Credentials credentials_;
  Quota held_memory_;
  std::unique_ptr<WatchedBackend> backend_;
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<Core> core_;
  std::unique_ptr<Upkeep> upkeep_;
  std::unique_ptr<Surveyor> surveyor_;
  std::jthread surveys_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<Service> service_;
  std::unique_ptr<grpc::Server> grpc_;
  std::jthread health_watch_;
};

}  // namespace calibrant
