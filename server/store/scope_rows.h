// Deletes and restores. Each takes effect in one short write, however many tensors it covers, and
// leaves the rest to a sweep.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/store/rows.h"

namespace calibrant {

// Deletes the tensor with `key`, unless that is empty. If `prefix` is not empty, it also deletes
// the tensors, snapshots and merge keys that begin with it. Returns how many tensors there were, or
// NoSuchName if there was nothing.
absl::StatusOr<int64_t> DeleteTensors(Store& store, std::string_view key, std::string_view prefix);

// The prefixes of the top-level scopes that have had no write since `time`.
absl::StatusOr<std::vector<std::string>> ListIdleScopes(Store& store, Time time);

// Deletes such a scope unless it has had a write after all, and returns whether it did.
absl::StatusOr<bool> DeleteScopeIfIdle(Store& store, std::string_view prefix, Time time);

// Replaces the tensors and merge keys that begin with a prefix by a snapshot's. The restored
// tensors get new ids, and share the snapshot's blocks.
class Restoration {
 public:
  Restoration(Store& store, int64_t snapshot, std::string_view prefix, std::function<Time()> clock);
  Restoration(const Restoration&) = delete;
  Restoration& operator=(const Restoration&) = delete;

  // Leaves what was staged and not published to a sweep.
  ~Restoration();

  // Writes the new rows a few at a time, where nobody sees them. Returns how many tensors there
  // are, or NotFound if there are none. An error of `pause` ends the work.
  absl::StatusOr<int64_t> Stage(const std::function<absl::Status()>& pause);

  absl::Status Publish();

 private:
  // Returns the last key that it has staged, or nothing at the end.
  absl::StatusOr<std::string> StageAfter(int64_t kind, const std::string& after);
  absl::Status RequireIntact(SqlConnection& db, int64_t kind) const;

  Store& store_;
  const int64_t snapshot_;
  const KeyRange keys_;
  const std::function<Time()> clock_;
  const std::array<int64_t, 2> sweep_ids_ = {NewToken(), NewToken()};  // For each kind of entry.
  std::array<int64_t, 2> staged_ = {};
  bool is_published_ = false;
};

}  // namespace calibrant
