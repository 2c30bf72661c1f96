// The C++ SDK.
//
//   absl::StatusOr<calibrant::Client> client = calibrant::Client::Connect();
//   calibrant::Client net = client->Scope("resnet/run7");
//   net.Observe("conv1", calibrant::TensorView::Of(x.data(), {8, 64, 56, 56}));
//   absl::StatusOr<calibrant::Stats> stats = net.Get("conv1");
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "common/settings.h"
#include "common/stats.h"
#include "common/tensor_source.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

class Connection;

struct Quantized {
  Tensor values;  // In the input's type and shape, row-major.
  Stats stats;    // `stats.range` is the range used.
};

// A handle on a connection and a scope, to which names are relative. Copies
// share the connection, and the last to go closes it. Thread-safe, but not
// usable across fork.
//
// Each batch counts exactly once, through any number of broken connections and
// restarts of the server. A call sees all the writes that were made through the
// connection before it.
class Client {
 public:
  // Unavailable if no server answers within `connect_timeout`.
  static absl::StatusOr<Client> Connect(ClientOptions options = {});

  // The same connection, for a scope inside this one.
  Client Scope(std::string_view scope) const;

  // Creates a name, or checks that it has these settings. With `reuse` true it
  // must exist, and with false it must not.
  absl::Status Declare(std::string_view name, const Settings& settings = {},
                       std::optional<bool> reuse = std::nullopt) const;

  // Copies the tensor and returns, unless the resend buffer is full. A tensor
  // larger than that buffer is sent from where it is, and the call lasts until
  // it is durable. Either way it may then be overwritten. If the server refuses
  // it, Flush says so.
  absl::Status Observe(std::string_view name, const TensorView& tensor,
                       const BatchOptions& options = {}) const;
  absl::Status Observe(std::string_view name, TensorSource tensor,
                       const BatchOptions& options = {}) const;

  // Observes the tensor, unless told not to, and fake-quantizes it.
  absl::StatusOr<Quantized> Quantize(std::string_view name, const TensorView& tensor,
                                     const QuantizeOptions& options = {}) const;
  absl::StatusOr<Stats> Quantize(std::string_view name, TensorSource tensor, TensorSink output,
                                 const QuantizeOptions& options = {}) const;

  absl::StatusOr<Stats> Get(std::string_view name, const GetOptions& options = {}) const;

  // Every name in the scope, in full and in byte order.
  absl::StatusOr<std::vector<Stats>> List(const std::optional<Recipe>& recipe = std::nullopt) const;

  // The newest batch of a name that has keep_last.
  absl::StatusOr<Tensor> Value(std::string_view name) const;

  // Returns how many names were deleted. With `recursive`, those under `name`
  // go too.
  absl::StatusOr<int64_t> Delete(std::string_view name, bool recursive = false) const;

  // Waits until the connection's batches survive power loss. Then reports those
  // that were refused since the last flush, under the code of the first.
  absl::Status Flush() const;

  // Flushes, and ends the connection for every handle on it.
  absl::Status Close() const;

 private:
  Client(std::shared_ptr<Connection> connection, std::string scope);

  absl::StatusOr<std::string> FullName(std::string_view name) const;

  std::shared_ptr<Connection> connection_;
  std::string scope_;
};

}  // namespace calibrant
