#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>
#include <thread>
#include <utility>

#include "common/grpc.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using Clock = std::chrono::system_clock;  // gRPC's deadlines take no other.

ClientOptions WithDefaults(ClientOptions options) {
  if (options.address.empty()) {
    const char* address = std::getenv("CALIBRANT_ADDRESS");
    options.address = address != nullptr && *address != '\0' ? address : "127.0.0.1:7807";
  }
  if (!options.on_warning) {
    options.on_warning = [](std::string_view message) {
      fmt::print(stderr, "calibrant: {}\n", message);
    };
  }
  return options;
}

std::shared_ptr<grpc::Channel> NewChannel(const ClientOptions& options) {
  const std::string& address = options.address;
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, options.read_ahead ? 1 : 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);

  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A socket of its own.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);             // They would buffer every batch again.
  if (address.starts_with("127.") || address.starts_with("localhost:") ||
      address.starts_with("[::1]")) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(ClientOptions options) {
  const Clock::time_point deadline = Clock::now() + options.connect_timeout;
  auto connection = std::make_shared<Connection>(std::move(options));
  RETURN_IF_ERROR(connection->AwaitServer(deadline));
  return connection;
}

Connection::Connection(ClientOptions options)
    : options_(WithDefaults(std::move(options))),
      channel_(NewChannel(options_)),
      stub_(channel_),
      batches_(*channel_, stub_, options_) {}

Connection::~Connection() {
  if (close_status_) return;
  if (const absl::Status status = Close(); !status.ok()) options_.on_warning(MessageOf(status));
}

absl::Status Connection::Call(Retry retry, const Rpc& rpc) {
  RETURN_IF_ERROR(batches_.Drain());
  const Clock::time_point deadline = Clock::now() + options_.reconnect_timeout;
  while (true) {
    RETURN_IF_ERROR(AwaitServer(deadline));
    grpc::ClientContext context;
    absl::Status status = FromGrpc(rpc(stub_, context));
    if (!absl::IsUnavailable(status) || retry == Retry::kNo || Clock::now() >= deadline)
      return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

absl::Status Connection::Close() {
  const std::lock_guard lock(close_mu_);
  if (!close_status_) close_status_ = batches_.Close();
  return *close_status_;
}

absl::Status Connection::AwaitServer(Clock::time_point deadline) {
  if (channel_->WaitForConnected(deadline)) return absl::OkStatus();
  return Unavailable("no server answers at {}", Printable(options_.address));
}

}  // namespace calibrant
