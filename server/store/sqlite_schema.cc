#include "server/store/sqlite_schema.h"

#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int64_t kApplicationId = 0x434C4252;  // "CLBR".
constexpr int64_t kSchemaVersion = 1;

constexpr std::string_view kSchema = R"sql(
  CREATE TABLE tensors (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    snapshot_id INTEGER NOT NULL,  -- 0 for the current state.
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    settings BLOB NOT NULL,  -- A calibrant.v1.Settings message.
    channel_count INTEGER NOT NULL,
    last_step INTEGER,
    late_count INTEGER NOT NULL,
    UNIQUE (snapshot_id, key));
  CREATE TABLE summaries (
    tensor_id INTEGER NOT NULL REFERENCES tensors ON DELETE CASCADE,
    step INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (tensor_id, step));
  CREATE TABLE kept_batches (
    tensor_id INTEGER PRIMARY KEY REFERENCES tensors ON DELETE CASCADE,
    head BLOB NOT NULL,  -- A calibrant.v1.Tensor message without data.
    data BLOB NOT NULL);
  CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    prefix TEXT NOT NULL,  -- The scope and a slash, or nothing.
    tag TEXT NOT NULL,
    create_time INTEGER NOT NULL,  -- Seconds since 1970.
    tensor_count INTEGER NOT NULL,
    UNIQUE (tag, prefix));
  CREATE TRIGGER empty_snapshot AFTER DELETE ON snapshots BEGIN
    DELETE FROM tensors WHERE snapshot_id = old.id;
    DELETE FROM merge_keys WHERE snapshot_id = old.id;
  END;
  CREATE TABLE merge_keys (
    snapshot_id INTEGER NOT NULL,
    prefix TEXT NOT NULL,
    key TEXT NOT NULL,
    PRIMARY KEY (snapshot_id, prefix, key)) WITHOUT ROWID;
  CREATE TABLE merge_requests (
    id TEXT PRIMARY KEY,
    time INTEGER NOT NULL) WITHOUT ROWID;  -- Seconds since 1970.
  CREATE TABLE writers (
    id TEXT PRIMARY KEY,
    epoch INTEGER NOT NULL,
    position INTEGER NOT NULL,
    last_seen INTEGER NOT NULL);  -- Seconds since 1970.
  CREATE TABLE refusals (
    writer_id TEXT NOT NULL REFERENCES writers ON DELETE CASCADE,
    sequence INTEGER NOT NULL,
    code INTEGER NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (writer_id, sequence));
)sql";

}  // namespace

absl::Status PrepareSchema(SqliteConnection& db) {
  ASSIGN_OR_RETURN(const int64_t application, db.QueryInt("PRAGMA application_id"));
  ASSIGN_OR_RETURN(const int64_t version, db.QueryInt("PRAGMA user_version"));
  ASSIGN_OR_RETURN(const int64_t tables, db.QueryInt("SELECT count(*) FROM sqlite_schema"));
  const bool blank = application == 0 && tables == 0;
  if (!blank && application != kApplicationId)
    return InvalidArgument("it is not a Calibrant store");
  if (version > kSchemaVersion) {
    return Unimplemented("it has schema version {}; this server reads version {}", version,
                         kSchemaVersion);
  }
  RETURN_IF_ERROR(
      db.RunScript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                   "PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = OFF"));
  if (!blank) return absl::OkStatus();
  return db.InTransaction([&] {
    return db.RunScript(fmt::format("{} PRAGMA application_id = {}; PRAGMA user_version = {}",
                                    kSchema, kApplicationId, kSchemaVersion));
  });
}

}  // namespace calibrant
