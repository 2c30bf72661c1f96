// Answers questions about tensors, and changes nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/answers.h"
#include "common/stats.h"
#include "server/access/rights.h"
#include "server/detection/incidents.h"
#include "server/store/snapshot_rows.h"
#include "server/tensors/tensor_cache.h"

namespace calibrant {

// Each query sees every change that was made before the call, and all that other servers have
// committed. A tensor's lock is held only to take a Reading; range searches then run on the
// reading, at the caller's Pace. An empty `snapshot` means the current state. Thread-safe.
class Queries {
 public:
  struct GetOptions {
    Question question;
    std::string snapshot;
    bool trace = false;  // Whether to return who sent the values, and when.
  };

  Queries(Store& store, Journal& journal, TensorCache& cache)
      : store_(store), journal_(journal), cache_(cache) {}

  // The errors of ReadRecord and Read do not name the tensor. ReadRecord loads no summary.
  absl::StatusOr<TensorRecord> ReadRecord(const std::string& name, const std::string& snapshot,
                                          Pace& pace);
  absl::StatusOr<Reading> Read(const std::string& name, const std::string& snapshot,
                               ReadOptions options, Pace& pace);

  absl::StatusOr<Stats> Get(const std::string& name, const GetOptions& options, Pace& pace);
  absl::StatusOr<Comparison> Compare(const std::string& name, const std::string& tag, Pace& pace);

  // Returns the newest batch of a tensor that has keep_last.
  absl::StatusOr<Tensor> Value(const std::string& name, const std::string& snapshot = "");

  // Returns a page of the tensor's second moments, beginning with tile number `first`.
  absl::StatusOr<TilePage> Tiles(const std::string& name, const std::string& snapshot,
                                 int32_t first, Pace& pace);

  // Loads a tensor with its monitor and without its contents. The result has only committed
  // changes, and is none if no commit has created the tensor or it has been deleted.
  absl::StatusOr<std::optional<LoadedTensor>> ReadMonitor(std::string_view key, Pace& pace);

  // Returns the incidents of the tensors in `scope` that `rights` may read, the earliest first.
  absl::StatusOr<std::vector<Diagnosis>> Incidents(const std::string& scope, const Rights& rights,
                                                   Pace& pace);

  absl::StatusOr<std::vector<std::string>> ListKeys(const std::string& scope,
                                                    const std::string& after, int limit,
                                                    const std::string& snapshot = "",
                                                    const Rights& rights = Rights::All());
  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(const std::string& scope,
                                                            int64_t after_id, int limit);

  // If `status` says that there is no such name, adds the most similar names that `rights` may
  // read.
  absl::Status WithSuggestions(const absl::Status& status, const std::string& name,
                               const Rights& rights);

 private:
  // Opens a tensor, and fails if it does not exist.
  absl::StatusOr<LiveTensor::Access> Open(const std::string& name, const std::string& snapshot,
                                          bool with_contents, Pace& pace);

  Store& store_;
  Journal& journal_;
  TensorCache& cache_;
};

}  // namespace calibrant
