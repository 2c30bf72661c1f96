// Opening the store, and reading from it.
#include "server/store/store.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/chunks.h"
#include "common/name.h"
#include "server/store/postgres_connection.h"
#include "server/store/sqlite_connection.h"
#include "server/store/tensor_loader.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

// Or meant as one, so that a slip does not become the name of a file, with the password in it.
bool IsUrl(std::string_view location) {
  return std::ranges::any_of(
      std::array{"://", "postgres:", "postgresql:", "password=", "dbname="},
      [&](const char* sign) { return location.find(sign) != std::string::npos; });
}

absl::StatusOr<std::unique_ptr<SqlConnection>> Connect(const std::string& location) {
  if (!IsUrl(location)) return SqliteConnection::OpenStore(location);
  if (location.starts_with("postgresql://") || location.starts_with("postgres://"))
    return OpenPostgresStore(location);
  return InvalidArgument("a URL must begin with postgresql://");
}

Time TimeOf(int64_t seconds) { return std::chrono::system_clock::from_time_t(seconds); }

SnapshotRecord SnapshotOf(const Row& row) {
  return {row.Int(0),
          {ScopeOf(row.Bytes(1)), std::string(row.Bytes(2)), TimeOf(row.Int(3)), row.Int(4)}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& location) {
  const std::string label = "store " + Describe(location);
  ASSIGN_OR_RETURN(auto writer, Annotate(Connect(location), label));
  ASSIGN_OR_RETURN(auto reader, Annotate(writer->Another(), label));
  return std::make_unique<Store>(std::move(writer), std::move(reader));
}

absl::StatusOr<std::unique_ptr<Store>> Store::Another() {
  ASSIGN_OR_RETURN(auto writer, reader_.Take()->Another());
  ASSIGN_OR_RETURN(auto reader, writer->Another());
  return std::make_unique<Store>(std::move(writer), std::move(reader));
}

std::string Store::Describe(const std::string& location) {
  if (!IsUrl(location)) return Printable(location);
  const std::string text = DescribePostgresUrl(location);
  return text.empty() ? "URL" : Printable(text);
}

Store::Store(std::unique_ptr<SqlConnection> writer, std::unique_ptr<SqlConnection> reader)
    : shared_(writer->shared()), writer_(std::move(writer)), reader_(std::move(reader)) {}

absl::StatusOr<std::optional<int64_t>> Store::FindSnapshot(std::string_view key,
                                                           std::string_view tag) {
  ASSIGN_OR_RETURN(
      const int64_t id,
      reader_.Take()->QueryInt(
          "SELECT id FROM snapshots WHERE tag = ?1 AND prefix = substr(?2, 1, length(prefix))",
          {tag, key}));
  return id != 0 ? std::optional(id) : std::nullopt;
}

absl::StatusOr<std::vector<SnapshotRecord>> Store::ListSnapshots(std::string_view prefix,
                                                                 int64_t after_id, int limit) {
  std::vector<SnapshotRecord> records;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT id, prefix, tag, create_time, tensor_count FROM snapshots "
      "WHERE prefix = ?1 AND id > ?2 ORDER BY id LIMIT ?3",
      {prefix, after_id, limit}, [&](const Row& row) { records.push_back(SnapshotOf(row)); }));
  return records;
}

absl::StatusOr<std::optional<StoredTensor>> Store::LoadTensor(int64_t snapshot_id,
                                                              std::string_view key,
                                                              const TensorRecord& known) {
  const Lane::Turn turn = reader_.Take();
  TensorLoader loader;
  RETURN_IF_ERROR(loader.Post(turn.db, snapshot_id, key, known));
  RETURN_IF_ERROR(turn->Flush());
  return loader.Finish();
}

absl::StatusOr<int64_t> Store::FindTensorId(std::string_view key) {
  return reader_.Take()->QueryInt("SELECT id FROM tensors WHERE snapshot_id = 0 AND key = ?1",
                                  {key});
}

absl::StatusOr<std::optional<Tensor>> Store::LoadKept(int64_t id) {
  std::optional<std::string> head;
  std::vector<std::byte> data;
  RETURN_IF_ERROR(reader_.Take()->Run("SELECT head, data FROM kept_batches WHERE tensor_id = ?1",
                                      {id}, [&](const Row& row) {
                                        head = row.Bytes(0);
                                        const SqlConnection::Blob blob = AsBlob(row.Bytes(1));
                                        data.assign(blob.begin(), blob.end());
                                      }));
  if (!head) return std::nullopt;
  v1::Tensor proto;
  if (!proto.ParseFromString(*head)) return DataLoss("its kept batch is damaged");
  ASSIGN_OR_RETURN(const ChunkCounter form, ChunkCounter::Begin(proto));
  if (!data.empty() && std::ssize(data) != form.total_bytes())
    return DataLoss("its kept batch is damaged");
  return Tensor{form.dtype(), form.shape(), std::move(data)};
}

absl::StatusOr<std::vector<std::string>> Store::ListKeys(int64_t snapshot_id,
                                                         std::string_view prefix,
                                                         std::string_view after, int limit) {
  std::vector<std::string> keys;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT key FROM tensors WHERE snapshot_id = ?1 AND key >= ?2 AND key != ?3 AND key < ?4 "
      "ORDER BY key LIMIT ?5",
      {snapshot_id, std::max(prefix, after), after, EndOf(prefix), limit},
      [&](const Row& row) { keys.emplace_back(row.Bytes(0)); }));
  return keys;
}

absl::StatusOr<std::vector<TensorVersion>> Store::ListVersions(std::string_view after, int limit) {
  std::vector<TensorVersion> versions;
  RETURN_IF_ERROR(
      reader_.Take()->Run("SELECT key, id, version FROM tensors WHERE snapshot_id = 0 AND key > ?1 "
                          "ORDER BY key LIMIT ?2",
                          {after, limit}, [&](const Row& row) {
                            versions.push_back({std::string(row.Bytes(0)), row.Int(1), row.Int(2)});
                          }));
  return versions;
}

absl::StatusOr<std::vector<SnapshotRecord>> Store::AllSnapshots() {
  std::vector<SnapshotRecord> records;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT id, prefix, tag, create_time, tensor_count FROM snapshots ORDER BY id DESC", {},
      [&](const Row& row) { records.push_back(SnapshotOf(row)); }));
  return records;
}

absl::StatusOr<std::vector<SourceRecord>> Store::AllSources() {
  std::vector<SourceRecord> records;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT top_prefix, labels, batch_count, value_count, non_finite_count, last_seen FROM "
      "sources ORDER BY 1, 2",
      {}, [&](const Row& row) {
        records.push_back({std::string(row.Bytes(0)),
                           std::string(row.Bytes(1)),
                           {row.Int(2), row.Int(3), row.Int(4), TimeOf(row.Int(5))}});
      }));
  return records;
}

// One statement, or a merge that is stored in between could show its key and not its request.
absl::StatusOr<MergeRepeat> Store::FindMerge(const MergeMark& mark) {
  MergeRepeat repeat = MergeRepeat::kNone;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT (SELECT count(*) FROM merge_requests WHERE id = ?3), "
      "(SELECT count(*) FROM merge_keys WHERE snapshot_id = 0 AND prefix = ?1 AND key = ?2)",
      {mark.prefix, mark.key, mark.request_id}, [&](const Row& row) {
        if (row.Int(1) > 0) repeat = MergeRepeat::kKey;
        if (row.Int(0) > 0) repeat = MergeRepeat::kRequest;
      }));
  return repeat;
}

absl::StatusOr<std::optional<WriterRecord>> Store::FindWriter(std::string_view id) {
  std::optional<WriterRecord> record;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT epoch, position, last_seen FROM writers WHERE id = ?1", {id}, [&](const Row& row) {
        record = {std::string(id), row.Int(0), row.Int(1), TimeOf(row.Int(2))};
      }));
  return record;
}

absl::StatusOr<std::vector<RefusedBatch>> Store::ListRefusals(std::string_view writer_id,
                                                              int64_t after, int limit) {
  std::vector<RefusedBatch> refusals;
  RETURN_IF_ERROR(reader_.Take()->Run(
      "SELECT sequence, code, message FROM refusals WHERE writer_id = ?1 AND sequence > ?2 "
      "ORDER BY sequence LIMIT ?3",
      {writer_id, after, limit}, [&](const Row& row) {
        refusals.push_back(
            {row.Int(0), {static_cast<absl::StatusCode>(row.Int(1)), std::string(row.Bytes(2))}});
      }));
  return refusals;
}

absl::StatusOr<int64_t> Store::CountNames() {
  return reader_.Take()->QueryInt("SELECT count(*) FROM tensors WHERE snapshot_id = 0");
}

absl::StatusOr<int64_t> Store::CountSnapshots() {
  return reader_.Take()->QueryInt("SELECT count(*) FROM snapshots");
}

absl::StatusOr<std::optional<int64_t>> Store::FreeBytes() { return reader_.Take()->FreeBytes(); }

}  // namespace calibrant
