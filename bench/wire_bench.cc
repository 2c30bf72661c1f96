// The C++ SDK against a server, and a plain client against idle_server. It prints
// "NAME VALUE" lines, of which speed.py takes the medians.
//
//   wire_bench ADDRESS GRPC_PORT TCP_PORT ROUNDS [large|small|trip]
#include <arpa/inet.h>
#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <vector>

#include "bench/values.h"
#include "client/cpp/client.h"
#include "client/cpp/open_stream.h"
#include "common/chunks.h"
#include "common/grpc.h"

namespace calibrant {
namespace {

constexpr int64_t kCount = 32 << 20;  // In all, so that a tensor is not in the cache.
constexpr int64_t kLargeCount = 4 << 20;
constexpr int64_t kLargeBatches = 96;
constexpr int64_t kSmallCount = 256;
constexpr int64_t kSmallBatches = 200'000;
constexpr int64_t kSmallMessages = 50'000;
constexpr int64_t kSmallNames = 1000;
constexpr int64_t kTripCount = 16 << 10;
constexpr int64_t kTrips = 3000;

struct Bench {
  Client client;
  grpc::Channel& idle;
  int tcp_port;
  std::string name;  // Of the data.
  std::vector<float> values;

  // The values, cut into parts of `count`, go round.
  std::span<const float> Part(int64_t index, int64_t count) const {
    return std::span(values).subspan(index * count % kCount, count);
  }
  void Print(std::string_view what, double value) const {
    fmt::print("{} {} {}\n", what, name, value);
  }
};

// Messages that are ready to send, so that the plain client does nothing else.
std::vector<v1::Chunk> Prepared(const Bench& bench, int64_t messages, int64_t count) {
  std::vector<v1::Chunk> requests(messages);
  for (int64_t i = 0; i < messages; ++i)
    requests[i].set_data(bench.Part(i, count).data(), count * sizeof(float));
  return requests;
}

// These three return seconds.
absl::StatusOr<double> Observe(const Bench& bench, int64_t batches, int64_t count, int64_t names) {
  const Stopwatch watch;
  for (int64_t i = 0; i < batches; ++i) {
    RETURN_IF_ERROR(bench.client.Observe(fmt::format("{}/{}/{}", bench.name, count, i % names),
                                         TensorView::Of(bench.Part(i, count))));
  }
  RETURN_IF_ERROR(bench.client.Flush());
  return watch.seconds();
}

absl::StatusOr<double> Discard(const Bench& bench, int64_t messages, int64_t count) {
  const auto requests = Prepared(bench, std::min(messages, kCount / count), count);
  const Stopwatch watch;
  grpc::ClientContext context;
  const auto call = OpenStream<v1::Chunk, v1::Chunk>(bench.idle, "/idle/Discard", context);
  for (int64_t i = 0; i < messages; ++i) call->Write(requests[i % requests.size()]);
  call->WritesDone();
  RETURN_IF_ERROR(FromGrpc(call->Finish()));
  return watch.seconds();
}

absl::StatusOr<double> DiscardByTcp(const Bench& bench) {
  const Stopwatch watch;
  const sockaddr_in address = {AF_INET, htons(bench.tcp_port), {htonl(INADDR_LOOPBACK)}};
  const int peer = socket(AF_INET, SOCK_STREAM, 0);
  bool ok = connect(peer, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  for (int64_t i = 0; ok && i < kLargeBatches; ++i)
    ok = write(peer, bench.Part(i, kLargeCount).data(), kLargeCount * 4) == kLargeCount * 4;
  char end = 0;
  ok = ok && shutdown(peer, SHUT_WR) == 0 && read(peer, &end, 1) == 0;
  close(peer);
  if (!ok) return Unavailable("the TCP connection broke");
  return watch.seconds();
}

absl::Status MeasureLarge(const Bench& bench) {
  constexpr int64_t kBytes = kLargeBatches * kLargeCount * sizeof(float);
  ASSIGN_OR_RETURN(const double sdk, Observe(bench, kLargeBatches, kLargeCount, 8));
  ASSIGN_OR_RETURN(const double idle, Discard(bench, kBytes / kChunkBytes, kChunkBytes / 4));
  ASSIGN_OR_RETURN(const double tcp, DiscardByTcp(bench));
  bench.Print("large", kBytes / sdk);
  bench.Print("large idle", kBytes / idle);
  bench.Print("large tcp", kBytes / tcp);
  return absl::OkStatus();
}

absl::Status MeasureSmall(const Bench& bench) {
  ASSIGN_OR_RETURN(const double sdk, Observe(bench, kSmallBatches, kSmallCount, kSmallNames));
  ASSIGN_OR_RETURN(const double idle, Discard(bench, kSmallMessages, kSmallCount));
  bench.Print("small", kSmallBatches / sdk);
  bench.Print("small idle", kSmallMessages / idle);
  return absl::OkStatus();
}

// Of the whole machine, since it started.
double ContextSwitches() {
  std::ifstream file("/proc/stat");
  double count = 0;
  for (std::string word; file >> word;) {
    if (word == "ctxt") file >> count;
  }
  return count;
}

absl::Status TimeTrips(const Bench& bench, const std::string& what,
                       const std::function<absl::Status(std::span<const float>)>& trip) {
  std::vector<double> times;
  const double switches = ContextSwitches();
  for (int64_t i = 0; i < kTrips; ++i) {
    const Stopwatch watch;
    RETURN_IF_ERROR(trip(bench.Part(i, kTripCount)));
    times.push_back(watch.seconds());
  }
  bench.Print(what + " switches", (ContextSwitches() - switches) / kTrips);
  std::ranges::sort(times);
  bench.Print(what + " median", times[kTrips / 2]);
  bench.Print(what + " p99", times[kTrips * 99 / 100]);
  return absl::OkStatus();
}

absl::Status MeasureTrips(const Bench& bench) {
  RETURN_IF_ERROR(TimeTrips(bench, "trip", [&](std::span<const float> x) {
    return bench.client.Quantize(bench.name + "/trip", TensorView::Of(x)).status();
  }));
  RETURN_IF_ERROR(bench.client.Flush());

  grpc::ClientContext context;
  const auto call = OpenStream<v1::Chunk, v1::Chunk>(bench.idle, "/idle/Echo", context);
  v1::Chunk request;
  v1::Chunk reply;
  RETURN_IF_ERROR(TimeTrips(bench, "trip idle", [&](std::span<const float> x) {
    request.set_data(x.data(), x.size_bytes());
    return call->Write(request) && call->Read(&reply) ? absl::OkStatus() : Unavailable("no echo");
  }));
  call->WritesDone();
  return FromGrpc(call->Finish());
}

absl::Status Measure(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) return InvalidArgument("needs ADDRESS GRPC_PORT TCP_PORT ROUNDS");
  const auto wanted = [&](std::string_view part) {
    return arguments.size() < 5 || arguments[4] == part;
  };
  ASSIGN_OR_RETURN(const Client client,
                   Client::Connect({.address = arguments[0], .summarize = Summarize::kServer}));
  grpc::ChannelArguments channel;
  channel.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);

  const auto idle = grpc::CreateCustomChannel("127.0.0.1:" + arguments[1],
                                              grpc::InsecureChannelCredentials(), channel);
  const Bench normal = {client, *idle, std::stoi(arguments[2]), "normal", NormalValues(kCount)};
  const Bench relu = {client, *idle, normal.tcp_port, "relu", Rectified(normal.values)};
  for (int round = 0; round < std::stoi(arguments[3]); ++round) {
    for (const Bench* bench : {&normal, &relu}) {
      if (wanted("large")) RETURN_IF_ERROR(MeasureLarge(*bench));
      if (wanted("small")) RETURN_IF_ERROR(MeasureSmall(*bench));
      if (wanted("trip")) RETURN_IF_ERROR(MeasureTrips(*bench));
    }
  }
  return client.Close();
}

}  // namespace
}  // namespace calibrant

int main(int argc, char** argv) {
  const absl::Status status = calibrant::Measure({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "wire_bench: {}\n", calibrant::MessageOf(status));
  return status.ok() ? 0 : 1;
}
