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

// An error changes nothing, and does not name the tensor. Not thread-safe.
class TensorTable {
 public:
  TensorTable(Store& store, int64_t last_id) : store_(store), last_id_(last_id) {}

  // Null if there is no such name. Valid until the name is forgotten.
  absl::StatusOr<TensorState*> Find(std::string_view name);

  // Returns whether the name was created.
  absl::StatusOr<bool> Declare(const std::string& name, const Settings& settings,
                               std::optional<bool> reuse);

  absl::StatusOr<Admission> Admit(const BatchHeader& header);

  // Checks the batch again, since its name may have changed, and then applies
  // it. Without an observation it only reads.
  absl::StatusOr<Effect> Apply(const BatchHeader& header, const Admission& admission,
                               std::optional<Observation> observation);

  std::vector<CommitGroup::TensorChange> TakeChanges();

  // Drops names from memory, with their changes.
  void ForgetIf(const std::function<bool(std::string_view key)>& should_forget);

 private:
  TensorState& Insert(TensorState state);

  Store& store_;
  int64_t last_id_;
  std::map<std::string, TensorState, std::less<>> cache_;  // By key.
  std::set<TensorState*> changed_;
};

}  // namespace calibrant
