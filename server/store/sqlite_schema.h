// The tables of the SQLite store. docs/formats.md describes them.
#pragma once

#include "absl/status/status.h"
#include "server/store/sqlite_connection.h"

namespace calibrant {

// Sets up the connection that writes, and creates the tables in a blank file.
// Changes nothing in a file of another application or a newer version.
absl::Status PrepareSchema(SqliteConnection& db);

}  // namespace calibrant
