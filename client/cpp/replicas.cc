#include "client/cpp/replicas.h"

#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <iterator>
#include <random>
#include <sstream>
#include <vector>

#include "common/chunks.h"
#include "common/grpc.h"
#include "common/name.h"
#include "common/small_file.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using WallClock = std::chrono::system_clock;  // gRPC's deadlines take no other.

// How long one server gets before the next has its turn. Its connecting goes on meanwhile.
constexpr std::chrono::milliseconds kTurnTime(250);

// gRPC's own lists of numeric addresses have commas too.
std::vector<std::string> Split(const std::string& list) {
  if (list.starts_with("ipv4:") || list.starts_with("ipv6:")) return {list};
  std::string spaced = list;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream words(spaced);
  return {std::istream_iterator<std::string>(words), {}};
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const std::optional<TlsOptions>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (tls->cert.empty() != tls->key.empty())
    return InvalidArgument("mutual TLS needs both a certificate and its key");
  grpc::SslCredentialsOptions pem;
  const auto read = [](const std::string& path) {
    return path.empty() ? std::string()
                        : Annotate(ReadSmallFile(path), "TLS file " + Printable(path));
  };
  ASSIGN_OR_RETURN(pem.pem_root_certs, read(tls->ca));
  ASSIGN_OR_RETURN(pem.pem_cert_chain, read(tls->cert));
  ASSIGN_OR_RETURN(pem.pem_private_key, read(tls->key));
  return grpc::SslCredentials(pem);
}

grpc::ChannelArguments ArgumentsFor(const std::string& address, const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxReplyBytes);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, options.read_ahead ? 1 : 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);  // In fact the time to connect in.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);    // A socket of its own.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would buffer every batch again.
  if (address.starts_with("127.") || address.starts_with("localhost:") ||
      address.starts_with("[::1]")) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  return arguments;
}

// Only a call's error tells why a channel is not connected.
absl::Status WhyNotConnected(Replicas::Replica& replica) {
  grpc::ClientContext context;
  context.set_deadline(WallClock::now() + kTurnTime);
  v1::ResumeWriterResponse ignored;
  return FromGrpc(replica.stub.ResumeWriter(&context, {}, &ignored));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Replicas>> Replicas::Create(const ClientOptions& options) {
  if (!std::ranges::all_of(options.token, [](char c) { return c >= ' ' && c <= '~'; }))
    return InvalidArgument("a token must be printable ASCII, without a line break");
  ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(options.tls));
  auto all = std::make_unique<Replicas>();
  all->token_ = options.token;
  for (const std::string& address : Split(options.address)) {
    all->addresses_.push_back(Printable(address));
    all->replicas_.push_back(
        {all->replicas_.size(),
         grpc::CreateCustomChannel(address, credentials, ArgumentsFor(address, options))});
  }
  if (all->replicas_.empty())
    return InvalidArgument("'{}' holds no address", Printable(options.address));
  all->current_ = std::random_device()() % all->replicas_.size();
  return all;
}

OutageTimer::Failure Replicas::MoveOn(const Replica& failed, const absl::Status& cause) {
  if (!absl::IsAborted(cause)) Skip(failed);
  // A status that gRPC makes up comes with the loss of the connection.
  const bool is_answer = failed.channel->GetState(false) == GRPC_CHANNEL_READY;
  return {failed.index, cause, is_answer, OutageTimer::Clock::now()};
}

absl::Status Replicas::Connect(Replica& replica) {
  if (replica.channel->WaitForConnected(WallClock::now() + kTurnTime)) return absl::OkStatus();
  if (replica.channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    if (absl::Status cause = WhyNotConnected(replica); absl::IsUnavailable(cause)) return cause;
  }
  return Unavailable("the connection is not made yet");
}

absl::Status Replicas::Await(WallClock::time_point deadline) {
  do {
    const Replica& replica = current();
    if (replica.channel->WaitForConnected(std::min(deadline, WallClock::now() + kTurnTime)))
      return absl::OkStatus();
    Skip(replica);
  } while (WallClock::now() < deadline);

  const absl::Status cause = WhyNotConnected(current());
  const bool telling =
      absl::IsUnavailable(cause) && MessageOf(cause).find("refused") == std::string::npos;
  if (!telling) {
    return Unavailable("no server answers at {}; start calibrant-server, or give another address",
                       fmt::join(addresses_, ","));
  }
  return Unavailable("no server answers at {} ({}); if it is up, check the TLS settings",
                     fmt::join(addresses_, ","), MessageOf(cause));
}

void Replicas::Sign(grpc::ClientContext& context) const {
  if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
}

void Replicas::Skip(const Replica& failed) {
  size_t index = failed.index;
  current_.compare_exchange_strong(index, (index + 1) % replicas_.size());
}

}  // namespace calibrant
