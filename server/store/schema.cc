#include "server/store/schema.h"

#include "kernels/base/status.h"

namespace calibrant {

// Times are in seconds since 1970.
std::string CreateTablesScript(const ColumnTypes& types) {
  return fmt::format(R"sql(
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
  )sql",
                     fmt::arg("id", types.id), fmt::arg("text", types.text),
                     fmt::arg("blob", types.blob));
}

absl::Status CheckSchemaVersion(int64_t version) {
  if (version == kSchemaVersion) return absl::OkStatus();
  return Unimplemented("it has schema version {}; this server reads version {}", version,
                       kSchemaVersion);
}

}  // namespace calibrant
