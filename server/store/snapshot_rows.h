// The store's snapshots. Each is one row, whose id is the commit as of which it reads its scope.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/name.h"
#include "common/snapshot.h"
#include "server/store/rows.h"

namespace calibrant {

struct SnapshotRecord {
  int64_t id = 0;  // From 1, and never reused.
  Snapshot snapshot;

  std::string prefix() const { return JoinName(snapshot.scope, ""); }
};

// NotFound if no tensor begins with `prefix`, and a conflict if a scope around or inside it has
// the tag.
absl::StatusOr<SnapshotRecord> InsertSnapshot(Store& store, std::string_view prefix,
                                              std::string_view tag, Time now);

// What only the snapshot has kept is left for a sweep.
absl::Status RemoveSnapshot(Store& store, std::string_view prefix, std::string_view tag);

// The id of the snapshot with `tag` whose scope holds `key`, or NotFound. For no tag, kCurrent.
absl::StatusOr<int64_t> FindSnapshot(Store& store, std::string_view key, std::string_view tag);

absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(Store& store, std::string_view prefix,
                                                          int64_t after_id, int limit);
absl::StatusOr<std::vector<SnapshotRecord>> AllSnapshots(Store& store);  // Newest first.
absl::StatusOr<int64_t> CountSnapshots(Store& store);
absl::StatusOr<bool> HasSnapshot(Store& store, int64_t id);

}  // namespace calibrant
