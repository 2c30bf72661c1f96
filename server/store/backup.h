// The store's backups. A backup is a SQLite store, with a checksum of its rows.
#pragma once

#include <string>

#include "server/store/rows.h"

namespace calibrant {

// Writes one moment's state into an empty file, and holds no commit up.
absl::Status WriteBackup(Store& store, const std::string& path);

// Fills a store without tensors or snapshots from a backup, all of it or nothing, and counts its
// tensors. They count as written `now`. The file is migrated in place if an earlier release wrote
// it.
absl::StatusOr<int64_t> LoadBackup(Store& store, const std::string& path, Time now);

}  // namespace calibrant
