// Summaries made in this process, to send kilobytes in place of tensors.
//
//   calibrant::Collector collector;
//   collector.Observe("conv1", x);
//   net.Merge(collector, {.key = "partition-12"});
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/options.h"
#include "common/accumulator.h"
#include "common/stats.h"

namespace calibrant {

// A Collector summarizes batches without a server, and Client::Merge later sends the summaries. Its
// names are relative to the scope that it is merged into. A call that fails changes nothing. Not
// thread-safe: give each thread its own collector, and merge the collectors.
class Collector {
 public:
  struct Entry {
    std::string name;  // As it was first spelled.
    Settings settings;
    Accumulator accumulator;
  };

  // Creates the tensor, or checks that the existing tensor has these settings.
  absl::Status Declare(std::string_view name, const Settings& settings = {});

  // Summarizes the batch on the calling thread. All of a collector's batches form one step, which
  // Client::Merge is given, so `options.step` must not be set.
  absl::Status Observe(std::string_view name, const TensorView& tensor,
                       const BatchOptions& options = {});

  // Queues a kernel on the batch's CUDA stream and returns. The summary stays on the GPU until it
  // is read. A CUDA graph may capture the call once the tensor `name` has had a batch from that
  // GPU, and each replay of the graph then counts as a batch. If the GPU cannot make the summary,
  // the values are copied to the host, with one warning on standard error.
  absl::Status Observe(std::string_view name, const CudaTensor& tensor,
                       const BatchOptions& options = {});

  absl::Status Merge(const Collector& other);

  // Get and List return what a server would if it had merged only this collector, except for the
  // scope and the step. A collector has no snapshots and no trace.
  absl::StatusOr<Stats> Get(std::string_view name, const GetOptions& options = {}) const;
  absl::StatusOr<std::vector<Stats>> List(const ListOptions& options = {}) const;

  // Empties the summaries. Keeps the tensors, their settings, and the GPU memory that captured CUDA
  // graphs add to.
  absl::Status Clear();

  // Waits for the GPUs, and copies their summaries to the host. Merging does this by itself.
  // Returns DataLoss if a GPU has failed.
  absl::Status Collect() const;

  // The keys are the tensors' names, without any ":0" at the end.
  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  // Calls `add` on the tensor's accumulator, and creates the tensor if it does not exist.
  absl::Status Add(std::string_view name, const BatchOptions& options,
                   const std::function<absl::Status(Accumulator&)>& add);

  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace calibrant
