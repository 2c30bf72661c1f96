// Answers questions about tensors, and changes nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/stats.h"
#include "server/access/rights.h"
#include "server/detection/incidents.h"
#include "server/store/snapshot_rows.h"
#include "server/tensors/tensor_cache.h"

namespace calibrant {

// Each sees every change made before the call, and all that other servers have committed. A
// tensor's lock is held only to take a reading; searches run on that, at the caller's pace. An
// empty `snapshot` means the current state. Thread-safe.
class Queries {
 public:
  struct GetOptions {
    std::optional<Recipe> recipe;  // Default the tensor's.
    bool histogram = false;        // Whether to return the bins.
    std::string snapshot;
    bool trace = false;
    std::vector<double> quantiles;
  };

  Queries(Store& store, Journal& journal, TensorCache& cache)
      : store_(store), journal_(journal), cache_(cache) {}

  // The errors of these two do not name the tensor. The first loads no summary.
  absl::StatusOr<TensorRecord> ReadRecord(const std::string& name, const std::string& snapshot,
                                          Pace& pace);
  absl::StatusOr<Reading> Read(const std::string& name, const std::string& snapshot,
                               ReadOptions options, Pace& pace);

  absl::StatusOr<Stats> Get(const std::string& name, const GetOptions& options, Pace& pace);
  absl::StatusOr<Comparison> Compare(const std::string& name, const std::string& tag, Pace& pace);

  // The batch that the tensor keeps.
  absl::StatusOr<Tensor> Value(const std::string& name, const std::string& snapshot = "");

  // A page of its second moments, from the tile of number `first` on.
  absl::StatusOr<TilePage> Tiles(const std::string& name, const std::string& snapshot,
                                 int32_t first, Pace& pace);

  // With its monitor and without its contents. It has only the changes that are committed, and is
  // none if that leaves no such tensor.
  absl::StatusOr<std::optional<LoadedTensor>> ReadMonitor(std::string_view key, Pace& pace);

  // Those of the tensors in `scope` that may be read, the earliest first.
  absl::StatusOr<std::vector<Diagnosis>> Incidents(const std::string& scope, const Rights& rights,
                                                   Pace& pace);

  absl::StatusOr<std::vector<std::string>> ListKeys(const std::string& scope,
                                                    const std::string& after, int limit,
                                                    const std::string& snapshot = "",
                                                    const Rights& rights = Rights::All());
  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(const std::string& scope,
                                                            int64_t after_id, int limit);

  // If `status` says that there is no such name, adds the nearest that may be read.
  absl::Status WithSuggestions(const absl::Status& status, const std::string& name,
                               const Rights& rights);

 private:
  // Of a tensor that exists.
  absl::StatusOr<LiveTensor::Access> Open(const std::string& name, const std::string& snapshot,
                                          bool with_contents, Pace& pace);

  Store& store_;
  Journal& journal_;
  TensorCache& cache_;
};

}  // namespace calibrant
