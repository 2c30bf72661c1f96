// The names: a cache over the store, and the changes not yet committed.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/limits/limits.h"
#include "server/registry/batch.h"
#include "server/registry/merge.h"
#include "server/registry/source_table.h"
#include "server/registry/tensor_cache.h"
#include "server/store/store.h"

namespace calibrant {

// A batch that may be gathered.
struct Admission {
  BatchPlan plan;
  TensorCache::Ptr tensor;  // Null if the name did not exist.
};

// What an accepted batch did.
struct Effect {
  bool late = false;
  std::optional<Reading> reading;  // For a batch to quantize, taken with its observation.
};

// The id of the snapshot that `tag` means for `key`: kCurrent for no tag.
absl::StatusOr<int64_t> SnapshotId(Store& store, std::string_view key, std::string_view tag);

// With a shared store, changes are made on the cached names and kept as edits too. A commit that
// finds a newer version makes the edits again on that, so the store ends up as if one server had
// taken all batches in the order of their commits. Nothing is refused for a stale name.
//
// An error changes nothing, and does not name the tensor. Not thread-safe.
class TensorTable {
 public:
  TensorTable(Store& store, const Limits& limits, int64_t cache_bytes)
      : store_(store), limits_(limits), cache_bytes_(cache_bytes) {}

  // Null if there is no such name. The contents of one that is being committed stay as they are.
  absl::StatusOr<TensorCache::Ptr> Find(std::string_view name, std::string_view snapshot,
                                        Freshness wanted);

  // Whether only the running commit can make the name fresh enough.
  bool AwaitsCommit(std::string_view name, Freshness wanted);

  // Returns whether the name was created.
  absl::StatusOr<bool> Declare(const std::string& name, const Settings& settings,
                               std::optional<bool> reuse, Time now);

  absl::StatusOr<Admission> Admit(const BatchHeader& header, Freshness wanted);

  // Checks the batch again, since its name may have changed, and then applies
  // it. Without an observation it only reads.
  absl::StatusOr<Effect> Apply(const BatchHeader& header, const Admission& admission,
                               std::optional<Observation> observation, Freshness wanted, Time time);

  // Adds all the parts, or none. Its errors do name the tensor. Returns the late names.
  absl::StatusOr<std::vector<std::string>> Merge(std::optional<int64_t> step,
                                                 std::vector<MergePart> parts,
                                                 const Arrival& arrival);

  // The store may commit these while other calls go on. EndCommit or ForgetAll must follow.
  std::vector<CommitGroup::TensorChange> BeginCommit();
  void EndCommit(std::span<const CommitGroup::TensorChange> stored);

  // What the changes of BeginCommit add to their sources' totals.
  std::vector<SourceRecord> TakeSources() { return sources_.TakeChanges(); }

  // For names that the store no longer has, and that have no changes. `key` may be empty.
  void Forget(std::string_view key, std::optional<std::string_view> prefix);

  // Drops all current names from memory, with their changes.
  void ForgetAll();

  // Whether so much waits to be committed that writers should wait too.
  bool congested() const {
    return open_bytes_ + committing_bytes_ + pinned_bytes_ > cache_bytes_ / 4;
  }
  int64_t bytes() const { return cache_.bytes() + open_bytes_ + committing_bytes_; }

 private:
  struct Committing {
    TensorCache::Ptr tensor;
    std::vector<Edit> edits;
    std::optional<TensorState> redone;  // Set by the store's thread, if it found a newer version.
  };

  // The batch's name as it is now, or null, and the plan for it.
  absl::StatusOr<Admission> Plan(const BatchHeader& header, Freshness wanted);
  absl::StatusOr<Admission> Recheck(const BatchHeader& header, const Admission& admission,
                                    const Summary& summary, Freshness wanted);

  // Returns whether the store still has the name.
  absl::StatusOr<bool> Refresh(CachedTensor& tensor, Freshness wanted);

  absl::Status CheckRoomForNames(int64_t count);
  TensorCache::Ptr Create(const std::string& name, const Settings& settings, Time now);

  // Returns whether the edit came too late.
  bool Change(const TensorCache::Ptr& tensor, Edit edit);
  void Evict() { cache_.EvictDownTo(cache_bytes_ - open_bytes_ - committing_bytes_); }

  Store& store_;
  const Limits limits_;
  const int64_t cache_bytes_;
  TensorCache cache_;
  SourceTable sources_;
  Time last_created_;
  std::vector<TensorCache::Ptr> changed_;
  std::deque<Committing> committing_;
  Freshness commit_start_;
  int64_t open_bytes_ = 0;  // Of the edits in `changed_`.
  int64_t committing_bytes_ = 0;
  int64_t pinned_bytes_ = 0;           // Of the names in `changed_`, which cannot be evicted.
  std::optional<int64_t> name_count_;  // With those that are not stored yet.
  Freshness::Clock::time_point names_counted_;
};

}  // namespace calibrant
