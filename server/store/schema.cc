#include "server/store/schema.h"

#include <spdlog/spdlog.h>

#include <array>

#include "server/store/version_1.h"

namespace calibrant {
namespace {

// Times are in seconds since 1970.
absl::Status RunWithTypes(SqlConnection& db, const char* script) {
  const SqlConnection::ColumnTypes types = db.column_types();
  return db.RunScript(fmt::format(fmt::runtime(script), fmt::arg("id", types.id),
                                  fmt::arg("text", types.text), fmt::arg("blob", types.blob)));
}

absl::Status MakeVersion1(SqlConnection& db) {
  return RunWithTypes(db, R"sql(
    CREATE TABLE tensors (
      id {id},
      snapshot_id BIGINT NOT NULL,  -- 0 for the current state.
      key {text} NOT NULL,
      name {text} NOT NULL,
      top_prefix {text} NOT NULL,  -- The top-level scope and a slash, or nothing.
      settings {blob} NOT NULL,  -- A calibrant.v1.Settings message.
      channel_count BIGINT NOT NULL,
      last_step BIGINT,
      late_count BIGINT NOT NULL,
      version BIGINT NOT NULL,
      write_time BIGINT NOT NULL,
      UNIQUE (snapshot_id, key));
    CREATE TABLE summaries (
      tensor_id BIGINT NOT NULL REFERENCES tensors ON DELETE CASCADE,
      step BIGINT NOT NULL,
      data {blob} NOT NULL,
      PRIMARY KEY (tensor_id, step));
    CREATE TABLE kept_batches (
      tensor_id BIGINT PRIMARY KEY REFERENCES tensors ON DELETE CASCADE,
      head {blob} NOT NULL,  -- A calibrant.v1.Tensor message without data.
      data {blob} NOT NULL);
    CREATE TABLE snapshots (
      id {id},
      prefix {text} NOT NULL,  -- The scope and a slash, or nothing.
      tag {text} NOT NULL,
      create_time BIGINT NOT NULL,
      tensor_count BIGINT NOT NULL,
      UNIQUE (tag, prefix));
    CREATE TABLE merge_keys (
      snapshot_id BIGINT NOT NULL,
      prefix {text} NOT NULL,
      key {text} NOT NULL,
      PRIMARY KEY (snapshot_id, prefix, key));
    CREATE TABLE merge_requests (
      id {text} PRIMARY KEY,
      time BIGINT NOT NULL);
    CREATE TABLE sources (
      top_prefix {text} NOT NULL,
      labels {text} NOT NULL,  -- A JSON object, with sorted keys.
      labels_hash BIGINT NOT NULL,  -- An index cannot hold that much text.
      batch_count BIGINT NOT NULL,
      value_count BIGINT NOT NULL,
      non_finite_count BIGINT NOT NULL,
      last_seen BIGINT NOT NULL,
      PRIMARY KEY (top_prefix, labels_hash));
    CREATE TABLE writers (
      id {text} PRIMARY KEY,
      epoch BIGINT NOT NULL,
      position BIGINT NOT NULL,
      last_seen BIGINT NOT NULL);
    CREATE TABLE refusals (
      writer_id {text} NOT NULL REFERENCES writers ON DELETE CASCADE,
      sequence BIGINT NOT NULL,
      code BIGINT NOT NULL,
      message {text} NOT NULL,
      PRIMARY KEY (writer_id, sequence));
  )sql");
}

// A server of version 1 that still runs finds none of the tables that its commits need, so they
// fail and change nothing.
absl::Status MakeVersion2(SqlConnection& db) {
  RETURN_IF_ERROR(RunWithTypes(db, R"sql(
    ALTER TABLE writers RENAME TO positions;
    ALTER TABLE snapshots RENAME TO old_snapshots;
    CREATE TABLE snapshots (
      id BIGINT PRIMARY KEY,  -- The commit as of which it reads.
      prefix {text} NOT NULL,  -- The scope and a slash, or nothing.
      tag {text} NOT NULL,
      create_time BIGINT NOT NULL,
      tensor_count BIGINT NOT NULL,
      UNIQUE (tag, prefix));
    INSERT INTO snapshots SELECT * FROM old_snapshots;
    CREATE TABLE clock (
      number BIGINT NOT NULL,  -- Of the last commit.
      replaced BIGINT NOT NULL);  -- Of the last delete, restore or load.
    INSERT INTO clock SELECT coalesce(max(id), 0) + 1, 0 FROM snapshots;
    -- It stays empty. A write fails by inserting a 1 if it finds what it did not expect.
    CREATE TABLE conflicts (found BIGINT CONSTRAINT another_write_came_first CHECK (found = 0));
    CREATE TABLE entries (
      id BIGINT PRIMARY KEY,
      kind BIGINT NOT NULL,  -- 0 for a tensor, and 1 for a merge's key.
      key {text} NOT NULL,
      top_prefix {text} NOT NULL,  -- A tensor's top-level scope and a slash, or nothing.
      born BIGINT,  -- NULL for that of the sweep `staged_by`.
      died BIGINT NOT NULL,
      shaped BIGINT NOT NULL,
      staged_by BIGINT NOT NULL);
    CREATE INDEX entries_by_key ON entries (kind, key);
    CREATE TABLE pieces (
      tensor_id BIGINT NOT NULL,
      retired BIGINT NOT NULL,  -- The number of the base that has replaced it.
      number BIGINT NOT NULL,
      token BIGINT NOT NULL,
      kind BIGINT NOT NULL,
      block_count BIGINT NOT NULL,
      bytes BIGINT NOT NULL,
      time BIGINT NOT NULL,
      head {blob} NOT NULL,
      PRIMARY KEY (tensor_id, retired, number, token));
    CREATE INDEX pieces_by_number ON pieces (number);
    CREATE INDEX pieces_by_token ON pieces (token);
    CREATE TABLE blocks (
      token BIGINT NOT NULL,
      part BIGINT NOT NULL,
      data {blob} NOT NULL,
      PRIMARY KEY (token, part));
    CREATE TABLE sweeps (
      id BIGINT PRIMARY KEY,
      kind BIGINT NOT NULL,
      low {text} NOT NULL,
      high {text} NOT NULL,
      number BIGINT,  -- NULL while a restore stages its entries, and 0 if it erases none.
      staged BIGINT NOT NULL,  -- How many entries that restore has staged,
      time BIGINT NOT NULL);  -- and when it last did.
    CREATE INDEX sweeps_by_number ON sweeps (kind, number);
    -- The entries as they will be once all sweeps are done.
    CREATE VIEW lifetimes AS
      SELECT id, kind, key, top_prefix, shaped, born,
        CASE WHEN born = 0 THEN 0 ELSE coalesce(
          (SELECT min(s.number) FROM sweeps AS s
           WHERE s.kind = e.kind AND s.number > e.born AND s.number < e.died
             AND s.low <= e.key AND e.key < s.high), died) END AS died
      FROM (SELECT id, kind, key, top_prefix, shaped, died,
              coalesce(born, (SELECT s.number FROM sweeps AS s WHERE s.id = staged_by)) AS born
            FROM entries) AS e
  )sql"));
  if (const std::string_view raw = db.column_types().raw_blob; !raw.empty())
    RETURN_IF_ERROR(db.RunScript(fmt::format("ALTER TABLE blocks ALTER data {}", raw)));
  RETURN_IF_ERROR(MoveTensorsOfVersion1(db));
  return db.RunScript(
      "DROP TABLE summaries; DROP TABLE kept_batches; DROP TABLE tensors; DROP TABLE merge_keys;"
      "DROP TABLE old_snapshots");
}

// The one at index N makes version N + 1 of version N.
constexpr std::array kMigrations = {MakeVersion1, MakeVersion2};
static_assert(kMigrations.size() == kSchemaVersion);

}  // namespace

absl::Status CheckSchemaVersion(int64_t version) {
  if (version >= 0 && version <= kSchemaVersion) return absl::OkStatus();
  return Unimplemented("it has schema version {}; this server reads up to version {}", version,
                       kSchemaVersion);
}

absl::Status Migrate(SqlConnection& db) {
  ASSIGN_OR_RETURN(const int64_t found, db.SchemaVersion());
  RETURN_IF_ERROR(CheckSchemaVersion(found));
  if (found == kSchemaVersion) return absl::OkStatus();
  if (found > 0) spdlog::info("migrating from schema version {} to {}", found, kSchemaVersion);
  return db.InTransaction(SqlConnection::Access::kExclusive, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(int64_t version, db.SchemaVersion());  // Another replica may have been first.
    RETURN_IF_ERROR(CheckSchemaVersion(version));
    while (version < kSchemaVersion) {
      RETURN_IF_ERROR(kMigrations[version](db));
      RETURN_IF_ERROR(db.SetSchemaVersion(++version));
    }
    return absl::OkStatus();
  });
}

}  // namespace calibrant
