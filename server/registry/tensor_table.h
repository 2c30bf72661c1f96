// The names: a cache over the store, and the changes not yet committed.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/registry/batch.h"
#include "server/registry/merge.h"
#include "server/registry/tensor_state.h"
#include "server/store/store.h"

namespace calibrant {

// A batch that may be gathered.
struct Admission {
  BatchPlan plan;
  int64_t tensor_id = 0;   // 0 if the name did not exist.
  int64_t generation = 0;  // Of the registry's cache.
};

// What an accepted batch did.
struct Effect {
  bool late = false;
  std::optional<Reading> reading;  // For a batch to quantize, taken with its observation.
};

// The id of the snapshot that `tag` means for `key`: kCurrent for no tag.
absl::StatusOr<int64_t> SnapshotId(Store& store, std::string_view key, std::string_view tag);

// An error changes nothing, and does not name the tensor. Not thread-safe.
class TensorTable {
 public:
  explicit TensorTable(Store& store) : store_(store) {}

  // Null if there is no such name. Valid until the name is forgotten.
  absl::StatusOr<TensorState*> Find(std::string_view name, std::string_view snapshot = "");

  // Returns whether the name was created.
  absl::StatusOr<bool> Declare(const std::string& name, const Settings& settings,
                               std::optional<bool> reuse);

  absl::StatusOr<Admission> Admit(const BatchHeader& header);

  // Checks the batch again, since its name may have changed, and then applies
  // it. Without an observation it only reads.
  absl::StatusOr<Effect> Apply(const BatchHeader& header, const Admission& admission,
                               std::optional<Observation> observation);

  // Adds all the parts, or none. Its errors do name the tensor. Returns the late names.
  absl::StatusOr<std::vector<std::string>> Merge(std::optional<int64_t> step,
                                                 std::vector<MergePart> parts);

  std::vector<CommitGroup::TensorChange> TakeChanges();

  // Drops current names from memory, with their changes.
  void ForgetIf(const std::function<bool(std::string_view key)>& should_forget);
  void ForgetSnapshots() { cache_.erase(cache_.upper_bound(kCurrent), cache_.end()); }

  // To be called when the store may have given out ids of its own.
  void ForgetLastId() { ids_known_ = false; }

 private:
  TensorState& Insert(int64_t snapshot_id, TensorState state);
  absl::StatusOr<int64_t> NextId();

  Store& store_;
  int64_t last_id_ = 0;
  bool ids_known_ = false;
  std::map<int64_t, std::map<std::string, TensorState, std::less<>>>
      cache_;  // By snapshot and key.
  std::set<TensorState*> changed_;
};

}  // namespace calibrant
