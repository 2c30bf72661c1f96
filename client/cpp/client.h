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

// Reads a backup for Client::Load. It must fill all of `out` with the bytes that begin at `offset`.
using ReadBytes = std::function<absl::Status(int64_t offset, std::span<std::byte> out)>;

// A Client is a handle on a connection and a scope. A tensor is the server's state for one name, a
// name is a path such as "resnet/run7/conv1", and a scope is a prefix of names such as
// "resnet/run7". The names that the methods take are relative to the handle's scope.
//
// Copies share the connection, which closes when the last copy is destroyed. Thread-safe, but not
// usable across fork.
//
// A batch is the data of one Observe or Quantize call. Each batch counts exactly once, through any
// number of broken connections and restarts of the server. A call sees all the writes that were
// made through the connection before it.
class Client {
 public:
  // Returns Unavailable if no server answers within `options.connect_timeout`.
  static absl::StatusOr<Client> Connect(ClientOptions options = {});

  // Returns a handle that shares this connection, for a scope inside this handle's scope.
  Client Scope(std::string_view scope) const;

  // Creates the tensor, or checks that the existing tensor has these settings. If `reuse` is true
  // the tensor must already exist, and if it is false the tensor must not.
  absl::Status Declare(std::string_view name, const Settings& settings = {},
                       std::optional<bool> reuse = std::nullopt) const;

  // Adds a batch to the statistics of the tensor `name`. The caller may overwrite the values as
  // soon as the call returns. If the server refuses the batch, the next Flush returns the error.
  //
  // The call summarizes or copies the values into the resend buffer, and waits only while that
  // buffer is full. Values that are larger than the whole buffer are sent without a copy, and the
  // call then lasts until they are durable. With OnFull::kDrop, a batch that does not fit the
  // buffer is dropped, and the call never waits for a server.
  absl::Status Observe(std::string_view name, const TensorView& tensor,
                       const BatchOptions& options = {}) const;

  // Observes a batch that is on a GPU. Queues a kernel on the batch's CUDA stream and returns; the
  // summary is sent in the background. If the GPU cannot make the summary, the values are copied to
  // the host, with one warning. A CUDA graph cannot capture this call, but can capture
  // Collector::Observe.
  absl::Status Observe(std::string_view name, const CudaTensor& tensor,
                       const BatchOptions& options = {}) const;

  // Observes a batch whose values are read from a TensorSource. The values themselves are always
  // sent, and never a summary.
  absl::Status Observe(std::string_view name, TensorSource tensor,
                       const BatchOptions& options = {}) const;

  // Observes the batch, unless `options` says not to, and returns it fake-quantized: each value is
  // rounded to a level of the recipe's format, but keeps its type.
  absl::StatusOr<Quantized> Quantize(std::string_view name, const TensorView& tensor,
                                     const QuantizeOptions& options = {}) const;

  // Quantizes a batch that is read from a TensorSource. The quantized values are written to
  // `output`, and the result does not hold them.
  absl::StatusOr<Quantized> Quantize(std::string_view name, TensorSource tensor, TensorSink output,
                                     const QuantizeOptions& options = {}) const;

  // Returns the gradients of fake-quantizing `tensor` by the range of the tensor `name`. `upstream`
  // is the gradient of the quantized values. Observes nothing.
  absl::StatusOr<Gradients> Gradient(std::string_view name, const TensorView& tensor,
                                     const TensorView& upstream,
                                     const GradientOptions& options = {}) const;

  // Adds a collector's summaries to the tensors of this scope, all or none. They count once, and
  // are durable on return. Returns false, and adds nothing, if the scope has already had a merge
  // with `options.key`.
  absl::StatusOr<bool> Merge(const Collector& collector, const MergeOptions& options = {}) const;

  Ops ops() const { return {connection_, scope_}; }

  absl::StatusOr<Stats> Get(std::string_view name, const GetOptions& options = {}) const;

  // Returns the statistics of every tensor in the scope, with full names, in the names' byte order.
  absl::StatusOr<std::vector<Stats>> List(const ListOptions& options = {}) const;

  // Returns the incidents of the runs in the scope, the earliest first.
  absl::StatusOr<std::vector<Incident>> Incidents() const;

  // Returns the newest batch of a tensor that has the setting keep_last.
  absl::StatusOr<Tensor> Value(std::string_view name, std::string_view snapshot = "") const;

  // Deletes the tensor `name`, and returns how many tensors were deleted. With `recursive`, it also
  // deletes every tensor in the scope `name`, and the snapshots of that scope and the scopes inside
  // it.
  absl::StatusOr<int64_t> Delete(std::string_view name, bool recursive = false) const;

  // These calls work on the snapshots of this scope, each of which is named by a tag. Restore rolls
  // the scope back to a snapshot, and returns how many tensors the scope then holds. Compare
  // returns each tensor's drift since a snapshot.
  absl::StatusOr<Snapshot> CreateSnapshot(const std::string& tag) const;
  absl::StatusOr<std::vector<Snapshot>> Snapshots() const;
  absl::Status DeleteSnapshot(const std::string& tag) const;
  absl::StatusOr<int64_t> Restore(const std::string& tag) const;
  absl::StatusOr<std::vector<Comparison>> Compare(const std::string& tag) const;

  // Returns this scope's ranges as the contents of a file that another tool can load.
  absl::StatusOr<Exported> Export(ExportFormat format, const ExportOptions& options = {}) const;

  // Passes a backup of all the server's state to `write`, whatever this handle's scope is. The
  // backup is complete only if the call returns OK.
  absl::Status Backup(const TensorSink& write) const;

  // Fills an empty store from a backup of `bytes` bytes, and returns how many tensors the store
  // then holds.
  absl::StatusOr<int64_t> Load(int64_t bytes, const ReadBytes& read) const;

  // Waits until all the connection's batches are durable, which means that they survive power loss.
  // If the server has refused any batches since the last flush, returns an error that reports them,
  // with the status code of the first.
  absl::Status Flush() const;

  // Flushes, and then closes the connection for every handle that shares it. If the server is
  // already unreachable, the time for which it has been so counts against `reconnect_timeout`.
  absl::Status Close() const;

  // Returns how many batches were dropped under OnFull::kDrop, either because they did not fit the
  // resend buffer or because Close gave up on them.
  int64_t dropped_count() const;

 private:
  Client(std::shared_ptr<Connection> connection, std::string scope);

  std::shared_ptr<Connection> connection_;
  std::string scope_;
};

}  // namespace calibrant
