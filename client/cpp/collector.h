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

// Its names are relative to the scope that it is merged into. An error changes
// nothing. Not thread-safe: give each thread its own, and merge them.
class Collector {
 public:
  struct Entry {
    std::string name;  // As it was first spelled.
    Settings settings;
    Accumulator accumulator;
  };

  // Creates a name, or checks that it has these settings.
  absl::Status Declare(std::string_view name, const Settings& settings = {});

  // Summarizes on the calling thread. A collector is one step, so `options` has none.
  absl::Status Observe(std::string_view name, const TensorView& tensor,
                       const BatchOptions& options = {});

  // Queues a kernel on the tensor's stream and returns. The summary stays on the GPU until it is
  // read. A CUDA graph may capture the call once the name has had a batch from that GPU, and each
  // replay then counts. If the GPU cannot summarize, the tensor is copied to the host, with one
  // warning on standard error.
  absl::Status Observe(std::string_view name, const CudaTensor& tensor,
                       const BatchOptions& options = {});

  absl::Status Merge(const Collector& other);

  // What a server would answer if it had merged only this collector, but for the scope and the
  // step. A collector has no snapshots and no trace.
  absl::StatusOr<Stats> Get(std::string_view name, const GetOptions& options = {}) const;
  absl::StatusOr<std::vector<Stats>> List(const ListOptions& options = {}) const;

  // Forgets the values. It keeps the names, their settings, and what CUDA graphs add to.
  absl::Status Clear();

  // Waits for the GPUs, and brings in their summaries, as merging does. DataLoss if a GPU has
  // failed.
  absl::Status Collect() const;

  // By name, without any ":0".
  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  // Has `add` add to the name's accumulator, and creates the name if need be.
  absl::Status Add(std::string_view name, const BatchOptions& options,
                   const std::function<absl::Status(Accumulator&)>& add);

  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace calibrant
