// Sends a fixed amount of work, for growth.py, and prints the seconds until it was durable.
//
//   load ADDRESS STREAMS NAMES BATCHES VALUES_PER_BATCH [ranks]
//
// With `ranks`, each stream is a source of its own, and sends all names at each numbered step.
#include <fmt/core.h>

#include <future>
#include <string>
#include <vector>

#include "bench/values.h"
#include "client/cpp/client.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int64_t kCount = 32 << 20;

absl::Status Load(const std::vector<std::string>& arguments) {
  if (arguments.size() < 5) return InvalidArgument("needs ADDRESS STREAMS NAMES BATCHES VALUES");
  const bool as_ranks = arguments.size() > 5;
  const int64_t streams = std::stoll(arguments[1]);
  const int64_t names = std::stoll(arguments[2]);
  const int64_t batches = std::stoll(arguments[3]);
  const int64_t count = std::stoll(arguments[4]);
  const std::vector<float> values = NormalValues(kCount);
  ClientOptions options = {.address = arguments[0], .summarize = Summarize::kServer};
  options.connect_timeout = std::chrono::minutes(2);       // The first streams hold up the last.
  if (streams > 1) options.resend_buffer_bytes = 8 << 20;  // They share this machine's memory.
  const auto send = [&](int64_t first) -> absl::Status {
    ClientOptions own = options;
    if (as_ranks) own.labels["rank"] = std::to_string(first);
    ASSIGN_OR_RETURN(const Client client, Client::Connect(own));
    for (int64_t i = first; i < batches; i += streams) {
      const float* x = &values[i * count % (kCount - count)];
      const int64_t turn = as_ranks ? i / streams : i;
      const auto step = as_ranks ? std::optional(turn / names) : std::nullopt;
      RETURN_IF_ERROR(client.Observe(fmt::format("load/{}", turn % names),
                                     TensorView::Of(x, {count}), {.step = step}));
    }
    return client.Close();
  };

  const Stopwatch watch;
  std::vector<std::future<absl::Status>> senders(streams);
  for (int64_t i = 0; i < streams; ++i) senders[i] = std::async(std::launch::async, send, i);
  for (auto& sender : senders) RETURN_IF_ERROR(sender.get());
  fmt::print("{}\n", watch.seconds());
  return absl::OkStatus();
}

}  // namespace
}  // namespace calibrant

int main(int argc, char** argv) {
  const absl::Status status = calibrant::Load({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "load: {}\n", calibrant::MessageOf(status));
  return status.ok() ? 0 : 1;
}
