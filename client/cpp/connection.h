// What the handles of one client share.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "calibrant/v1/calibrant.grpc.pb.h"
#include "client/cpp/batch_ledger.h"
#include "client/cpp/batch_stream.h"
#include "client/cpp/known_settings.h"
#include "client/cpp/options.h"

namespace calibrant {

// Thread-safe.
class Connection {
 public:
  // Whether a call may be made again when its outcome is unknown.
  enum class Retry { kNo, kYes };
  using Rpc = std::function<grpc::Status(v1::Calibrant::Stub&, grpc::ClientContext&)>;

  static absl::StatusOr<std::shared_ptr<Connection>> Open(ClientOptions options);

  Connection(ClientOptions options, std::unique_ptr<Replicas> replicas);

  // Closes, and warns if that fails.
  ~Connection();

  const ClientOptions& options() const { return options_; }
  BatchLedger& ledger() { return ledger_; }
  BatchStream& batches() { return batches_; }
  KnownSettings& known_settings() { return known_settings_; }

  // Makes a call once the batches before it are durable, and repeats it as retries.h says.
  absl::Status Call(Retry retry, const Rpc& rpc);

  // Every call returns what the first did.
  absl::Status Close();

 private:
  const ClientOptions options_;
  const std::unique_ptr<Replicas> replicas_;
  BatchLedger ledger_;
  KnownSettings known_settings_;  // The stream's threads use it, so it must outlive them.
  BatchStream batches_;
  std::mutex close_mu_;
  std::optional<absl::Status> close_status_;
};

}  // namespace calibrant
