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
#include "client/cpp/collector.h"
#include "client/cpp/ops.h"
#include "client/cpp/options.h"
#include "client/cpp/results.h"
#include "common/export_format.h"
#include "common/fake_quantize.h"
#include "common/incident.h"
#include "common/settings.h"
#include "common/snapshot.h"
#include "common/stats.h"
#include "common/tensor_source.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

class Connection;

// Fills all of `out` from the byte `offset` on.
using ReadBytes = std::function<absl::Status(int64_t offset, std::span<std::byte> out)>;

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

  // Summarizes or copies the tensor and returns, unless the resend buffer is
  // full. Values that are larger than that buffer are sent from where they are,
  // and the call lasts until they are durable. Either way the tensor may then be
  // overwritten. If the server refuses it, Flush says so. With OnFull::kDrop, a batch
  // that does not fit the buffer is dropped, and the call never waits for a server.
  absl::Status Observe(std::string_view name, const TensorView& tensor,
                       const BatchOptions& options = {}) const;

  // Queues a kernel on the tensor's stream and returns; the summary follows in the background. If
  // the GPU cannot make it, the tensor is copied to the host, with one warning. A CUDA graph cannot
  // capture this call, but can capture a Collector's.
  absl::Status Observe(std::string_view name, const CudaTensor& tensor,
                       const BatchOptions& options = {}) const;

  // A source's values are always sent.
  absl::Status Observe(std::string_view name, TensorSource tensor,
                       const BatchOptions& options = {}) const;

  // Observes the tensor, unless told not to, and fake-quantizes it.
  absl::StatusOr<Quantized> Quantize(std::string_view name, const TensorView& tensor,
                                     const QuantizeOptions& options = {}) const;

  // Likewise, but the values go to `output` and not into the result.
  absl::StatusOr<Quantized> Quantize(std::string_view name, TensorSource tensor, TensorSink output,
                                     const QuantizeOptions& options = {}) const;

  // The gradients of quantizing `tensor` by the name's range. Observes nothing.
  absl::StatusOr<Gradients> Gradient(std::string_view name, const TensorView& tensor,
                                     const TensorView& upstream,
                                     const GradientOptions& options = {}) const;

  // Adds a collector's summaries to this scope: all or none, once, and durably.
  // Returns false, and adds nothing, if the scope has had the key.
  absl::StatusOr<bool> Merge(const Collector& collector, const MergeOptions& options = {}) const;

  Ops ops() const { return {connection_, scope_}; }

  absl::StatusOr<Stats> Get(std::string_view name, const GetOptions& options = {}) const;

  // Every name in the scope, in full and in byte order.
  absl::StatusOr<std::vector<Stats>> List(const ListOptions& options = {}) const;

  // Where the runs in the scope went wrong, the earliest first.
  absl::StatusOr<std::vector<Incident>> Incidents() const;

  // The newest batch of a name that has keep_last.
  absl::StatusOr<Tensor> Value(std::string_view name, std::string_view snapshot = "") const;

  // Returns how many names were deleted. With `recursive`, those under `name`
  // go too, and the snapshots of those scopes.
  absl::StatusOr<int64_t> Delete(std::string_view name, bool recursive = false) const;

  // Snapshots of this scope. Restore returns how many names it then holds.
  absl::StatusOr<Snapshot> CreateSnapshot(const std::string& tag) const;
  absl::StatusOr<std::vector<Snapshot>> Snapshots() const;
  absl::Status DeleteSnapshot(const std::string& tag) const;
  absl::StatusOr<int64_t> Restore(const std::string& tag) const;
  absl::StatusOr<std::vector<Comparison>> Compare(const std::string& tag) const;

  // This scope's ranges, as another tool's file.
  absl::StatusOr<Exported> Export(ExportFormat format, const ExportOptions& options = {}) const;

  // All the server's state as one file, whatever this scope is. It is whole only after OK.
  absl::Status Backup(const TensorSink& write) const;

  // Fills an empty store from such a file, and returns how many names it then holds.
  absl::StatusOr<int64_t> Load(int64_t bytes, const ReadBytes& read) const;

  // Waits until the connection's batches survive power loss. Then reports those
  // that were refused since the last flush, under the code of the first.
  absl::Status Flush() const;

  // Flushes, and ends the connection for every handle on it. The time for which the server
  // has already been lost counts against `reconnect_timeout`.
  absl::Status Close() const;

  // The batches that OnFull::kDrop has left out, or that Close has given up on under it.
  int64_t dropped_count() const;

 private:
  Client(std::shared_ptr<Connection> connection, std::string scope);

  std::shared_ptr<Connection> connection_;
  std::string scope_;
};

}  // namespace calibrant
