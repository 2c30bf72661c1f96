// The store's tables, version by version. docs/formats.md describes them.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/store/sql_connection.h"

namespace calibrant {

inline constexpr int64_t kSchemaVersion = 2;

// Unimplemented for a version that a later release has made.
absl::Status CheckSchemaVersion(int64_t version);

// Brings an empty or an older database to kSchemaVersion, in one transaction. A newer one is left
// untouched.
absl::Status Migrate(SqlConnection& db);

}  // namespace calibrant
