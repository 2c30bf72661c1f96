// The servers that a client may use, and the one that it is using.
#pragma once

#include <grpcpp/channel.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calibrant/v1/calibrant.grpc.pb.h"
#include "client/cpp/options.h"
#include "client/cpp/retries.h"

namespace calibrant {

// A client begins with any of them, and stays with it until it fails. Thread-safe.
class Replicas {
 public:
  struct Replica {
    size_t index;
    std::shared_ptr<grpc::Channel> channel;  // It connects when it is first used.
    v1::Calibrant::Stub stub{channel};
  };

  // Fails for an address, a token or a TLS file that cannot be used.
  static absl::StatusOr<std::unique_ptr<Replicas>> Create(const ClientOptions& options);

  Replica& current() { return replicas_[current_]; }

  // In the order of their indices, and fit for a message.
  const std::vector<std::string>& addresses() const { return addresses_; }

  // Goes to the next one, unless another thread has, or the cause is Aborted, which a sound server
  // gives. Returns the record of the failure.
  OutageTimer::Failure MoveOn(const Replica& failed, const absl::Status& cause);

  // Gives one of them a moment to connect. Unavailable says why it has not.
  static absl::Status Connect(Replica& replica);

  // Moves on until one is connected. The error gives the cause, if that is more than a closed port.
  absl::Status Await(std::chrono::system_clock::time_point deadline);

  // Adds the token to a call.
  void Sign(grpc::ClientContext& context) const;

 private:
  void Skip(const Replica& failed);

  std::vector<std::string> addresses_;
  std::string token_;
  std::deque<Replica> replicas_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace calibrant
