#include "server/store/sqlite_store.h"

#include <filesystem>
#include <mutex>
#include <utility>

#include "common/chunks.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"
#include "server/store/file_lock.h"
#include "server/store/sqlite_connection.h"
#include "server/store/sqlite_schema.h"

namespace calibrant {
namespace {

using Row = SqliteConnection::Row;

constexpr const char* kDeleteMergeKeys =
    "DELETE FROM merge_keys WHERE snapshot_id = 0 AND prefix >= ? AND prefix < ?";

SqliteConnection::Blob AsBlob(std::string_view bytes) { return std::as_bytes(std::span(bytes)); }

int64_t Seconds(Time time) { return std::chrono::system_clock::to_time_t(time); }

// Greater than every key that begins with `prefix`: UTF-8 has no byte 0xFF.
std::string EndOf(std::string_view prefix) { return std::string(prefix) + '\xFF'; }

absl::Status Write(SqliteConnection& db, const CommitGroup::TensorChange& change) {
  const TensorRecord& record = change.record;
  RETURN_IF_ERROR(db.Run(
      "INSERT INTO tensors VALUES (?1, 0, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE "
      "SET settings = ?4, channel_count = ?5, last_step = ?6, late_count = ?7",
      {record.id, KeyOf(record.name), record.name,
       AsBlob(ToProto(record.settings).SerializeAsString()), record.channel_count, record.last_step,
       record.late_count}));
  if (change.window.oldest_step > 0) {
    RETURN_IF_ERROR(db.Run("DELETE FROM summaries WHERE tensor_id = ? AND step >= 0 AND step < ?",
                           {record.id, change.window.oldest_step}));
  }
  for (const Window::Row& row : change.window.rows) {
    RETURN_IF_ERROR(
        db.Run("INSERT INTO summaries VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET data = ?3",
               {record.id, row.step, AsBlob(row.data)}));
  }
  if (!change.kept) return absl::OkStatus();
  const std::string head = TensorHead(change.kept->dtype, change.kept->shape).SerializeAsString();
  return db.Run("INSERT OR REPLACE INTO kept_batches VALUES (?, ?, ?)",
                {record.id, AsBlob(head), change.kept->data});
}

absl::Status Write(SqliteConnection& db, const CommitGroup::WriterChange& change) {
  const WriterRecord& record = change.record;
  ASSIGN_OR_RETURN(const int64_t epoch,
                   db.QueryInt("SELECT epoch FROM writers WHERE id = ?", {record.id}));
  if (epoch != change.stored_epoch) {
    return Aborted("writer {} is at epoch {}, not {}", Printable(record.id), epoch,
                   change.stored_epoch);
  }
  RETURN_IF_ERROR(
      db.Run("INSERT INTO writers VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE "
             "SET epoch = ?2, position = ?3, last_seen = ?4",
             {record.id, record.epoch, record.position, Seconds(record.last_seen)}));
  for (const RefusedBatch& refused : change.refusals) {
    RETURN_IF_ERROR(db.Run(
        "INSERT INTO refusals VALUES (?, ?, ?, ?)",
        {record.id, refused.sequence, refused.status.raw_code(), MessageOf(refused.status)}));
  }
  return db.Run("DELETE FROM refusals WHERE writer_id = ? AND sequence <= ?",
                {record.id, change.acknowledged});
}

absl::Status Write(SqliteConnection& db, const MergeMark& mark, Time now) {
  if (!mark.key.empty())
    RETURN_IF_ERROR(db.Run("INSERT INTO merge_keys VALUES (0, ?, ?)", {mark.prefix, mark.key}));
  if (mark.request_id.empty()) return absl::OkStatus();
  return db.Run("INSERT INTO merge_requests VALUES (?, ?)", {mark.request_id, Seconds(now)});
}

absl::Status Expire(SqliteConnection& db, Time now) {
  RETURN_IF_ERROR(
      db.Run("DELETE FROM writers WHERE last_seen < ?", {Seconds(now - kWriterLifetime)}));
  return db.Run("DELETE FROM merge_requests WHERE time < ?",
                {Seconds(now - kMergeRequestLifetime)});
}

// Copies the names and merge keys under `prefix` between snapshots, and counts the names.
absl::StatusOr<int64_t> CopyNames(SqliteConnection& db, int64_t from, int64_t to,
                                  std::string_view prefix) {
  const std::string end = EndOf(prefix);
  RETURN_IF_ERROR(
      db.Run("INSERT INTO tensors SELECT NULL, ?2, key, name, settings, channel_count, last_step, "
             "late_count "
             "FROM tensors WHERE snapshot_id = ?1 AND key >= ?3 AND key < ?4",
             {from, to, prefix, end}));
  const int64_t count = db.changes();
#define OF_EACH_COPY                                                                   \
  " JOIN tensors AS source ON source.id = tensor_id JOIN tensors AS copy USING (key) " \
  "WHERE source.snapshot_id = ?1 AND copy.snapshot_id = ?2 AND key >= ?3 AND key < ?4"
  for (const char* sql :
       {"INSERT INTO summaries SELECT copy.id, step, data FROM summaries" OF_EACH_COPY,
        "INSERT INTO kept_batches SELECT copy.id, head, data FROM kept_batches" OF_EACH_COPY,
        "INSERT INTO merge_keys SELECT ?2, prefix, key FROM merge_keys "
        "WHERE snapshot_id = ?1 AND prefix >= ?3 AND prefix < ?4"}) {
    RETURN_IF_ERROR(db.Run(sql, {from, to, prefix, end}));
  }
#undef OF_EACH_COPY
  return count;
}

absl::StatusOr<int64_t> DeleteNames(SqliteConnection& db, std::string_view prefix) {
  RETURN_IF_ERROR(db.Run("DELETE FROM tensors WHERE snapshot_id = 0 AND key >= ? AND key < ?",
                         {prefix, EndOf(prefix)}));
  return db.changes();
}

std::string ScopeOf(std::string_view prefix) {
  return std::string(prefix.substr(0, prefix.size() - 1));
}

// One connection writes and checkpoints, and another reads.
class SqliteStore final : public Store {
 public:
  SqliteStore(FileLock lock, std::unique_ptr<SqliteConnection> writer,
              std::unique_ptr<SqliteConnection> reader)
      : lock_(std::move(lock)), writer_(std::move(writer)), reader_(std::move(reader)) {}

  absl::Status Commit(const CommitGroup& group) override {
    const std::lock_guard lock(writer_mu_);
    return writer_->InTransaction([&] {
      for (const auto& change : group.tensors) RETURN_IF_ERROR(Write(*writer_, change));
      for (const auto& change : group.writers) RETURN_IF_ERROR(Write(*writer_, change));
      for (const auto& mark : group.merges) RETURN_IF_ERROR(Write(*writer_, mark, group.time));
      return group.expire ? Expire(*writer_, group.time) : absl::OkStatus();
    });
  }

  absl::StatusOr<int64_t> Delete(std::string_view key, std::string_view prefix) override {
    return Transact<int64_t>([&](SqliteConnection& db) -> absl::StatusOr<int64_t> {
      RETURN_IF_ERROR(db.Run("DELETE FROM tensors WHERE snapshot_id = 0 AND key = ?", {key}));
      int64_t count = db.changes();
      int64_t others = 0;
      if (!prefix.empty()) {
        ASSIGN_OR_RETURN(const int64_t inside, DeleteNames(db, prefix));
        count += inside;
        for (const char* sql :
             {"DELETE FROM snapshots WHERE prefix >= ? AND prefix < ?", kDeleteMergeKeys}) {
          RETURN_IF_ERROR(db.Run(sql, {prefix, EndOf(prefix)}));
          others += db.changes();
        }
      }
      if (count + others == 0) return NoSuchName();
      return count;
    });
  }

  absl::StatusOr<SnapshotRecord> CreateSnapshot(std::string_view prefix, std::string_view tag,
                                                Time now) override {
    return Transact<SnapshotRecord>([&](SqliteConnection& db) -> absl::StatusOr<SnapshotRecord> {
      // So that a tag means one snapshot for every name and scope.
      std::optional<std::string> taken_by;
      RETURN_IF_ERROR(
          db.Run("SELECT prefix FROM snapshots WHERE tag = ?1 AND "
                 "(prefix = substr(?2, 1, length(prefix)) OR ?2 = substr(prefix, 1, length(?2)))",
                 {tag, prefix}, [&](const Row& row) { taken_by = ScopeOf(row.Bytes(0)); }));
      if (taken_by) return Conflict("the tag is taken, in scope '{}'", *taken_by);
      ASSIGN_OR_RETURN(const int64_t id,
                       db.QueryInt("INSERT INTO snapshots VALUES (NULL, ?, ?, ?, 0) RETURNING id",
                                   {prefix, tag, Seconds(now)}));
      ASSIGN_OR_RETURN(const int64_t count, CopyNames(db, kCurrent, id, prefix));
      if (count == 0) return NotFound("the scope holds no tensors");
      RETURN_IF_ERROR(db.Run("UPDATE snapshots SET tensor_count = ? WHERE id = ?", {count, id}));
      return SnapshotRecord{id, {ScopeOf(prefix), std::string(tag), now, count}};
    });
  }

  absl::Status DeleteSnapshot(std::string_view prefix, std::string_view tag) override {
    const std::lock_guard lock(writer_mu_);
    RETURN_IF_ERROR(
        writer_->Run("DELETE FROM snapshots WHERE prefix = ? AND tag = ?", {prefix, tag}));
    return writer_->changes() > 0 ? absl::OkStatus() : NotFound("there is none");
  }

  absl::StatusOr<int64_t> Restore(int64_t snapshot_id, std::string_view prefix) override {
    return Transact<int64_t>([&](SqliteConnection& db) -> absl::StatusOr<int64_t> {
      RETURN_IF_ERROR(DeleteNames(db, prefix).status());
      RETURN_IF_ERROR(db.Run(kDeleteMergeKeys, {prefix, EndOf(prefix)}));
      ASSIGN_OR_RETURN(const int64_t count, CopyNames(db, snapshot_id, kCurrent, prefix));
      if (count == 0) return NotFound("the snapshot holds none of its tensors");
      return count;
    });
  }

  absl::StatusOr<std::optional<int64_t>> FindSnapshot(std::string_view key,
                                                      std::string_view tag) override {
    std::optional<int64_t> id;
    RETURN_IF_ERROR(
        Read("SELECT id FROM snapshots WHERE tag = ?1 AND prefix = substr(?2, 1, length(prefix))",
             {tag, key}, [&](const Row& row) { id = row.Int(0); }));
    return id;
  }

  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(std::string_view prefix,
                                                            int64_t after_id, int limit) override {
    std::vector<SnapshotRecord> records;
    RETURN_IF_ERROR(Read(
        "SELECT id, tag, create_time, tensor_count FROM snapshots WHERE prefix = ? AND id > ? "
        "ORDER BY id LIMIT ?",
        {prefix, after_id, limit}, [&](const Row& row) {
          records.push_back({row.Int(0),
                             {ScopeOf(prefix), std::string(row.Bytes(1)),
                              std::chrono::system_clock::from_time_t(row.Int(2)), row.Int(3)}});
        }));
    return records;
  }

  absl::StatusOr<int64_t> LastTensorId() override {
    const std::lock_guard lock(reader_mu_);
    return reader_->QueryInt("SELECT seq FROM sqlite_sequence WHERE name = 'tensors'");
  }

  absl::StatusOr<std::optional<TensorRecord>> FindTensor(int64_t snapshot_id,
                                                         std::string_view key) override {
    std::optional<TensorRecord> record;
    std::string settings;
    RETURN_IF_ERROR(
        Read("SELECT id, name, settings, channel_count, last_step, late_count FROM tensors WHERE "
             "snapshot_id = ? AND key = ?",
             {snapshot_id, key}, [&](const Row& row) {
               record = {row.Int(0), std::string(row.Bytes(1)), {},
                         row.Int(3), row.OptionalInt(4),        row.Int(5)};
               settings = row.Bytes(2);
             }));
    if (!record) return record;
    v1::Settings proto;
    if (!proto.ParseFromString(settings)) return DataLoss("its stored settings are damaged");
    ASSIGN_OR_RETURN(record->settings, FromProto(proto));
    return record;
  }

  absl::StatusOr<std::vector<Window::Row>> LoadWindow(int64_t id) override {
    std::vector<Window::Row> rows;
    RETURN_IF_ERROR(
        Read("SELECT step, data FROM summaries WHERE tensor_id = ?", {id}, [&](const Row& row) {
          rows.push_back({row.Int(0), std::string(row.Bytes(1))});
        }));
    return rows;
  }

  absl::StatusOr<std::optional<Tensor>> LoadKept(int64_t id) override {
    std::optional<std::string> head;
    std::vector<std::byte> data;
    RETURN_IF_ERROR(
        Read("SELECT head, data FROM kept_batches WHERE tensor_id = ?", {id}, [&](const Row& row) {
          head = row.Bytes(0);
          const SqliteConnection::Blob blob = AsBlob(row.Bytes(1));
          data.assign(blob.begin(), blob.end());
        }));
    if (!head) return std::nullopt;
    v1::Tensor proto;
    if (!proto.ParseFromString(*head)) return DataLoss("its kept batch is damaged");
    ASSIGN_OR_RETURN(const ChunkCounter form, ChunkCounter::Begin(proto));
    return Tensor{form.dtype(), form.shape(), std::move(data)};
  }

  absl::StatusOr<std::vector<std::string>> ListKeys(int64_t snapshot_id, std::string_view prefix,
                                                    std::string_view after, int limit) override {
    std::vector<std::string> keys;
    RETURN_IF_ERROR(
        Read("SELECT key FROM tensors WHERE snapshot_id = ? AND key >= ? AND key != ? AND key < ? "
             "ORDER BY key LIMIT ?",
             {snapshot_id, std::max(prefix, after), after, EndOf(prefix), limit},
             [&](const Row& row) { keys.emplace_back(row.Bytes(0)); }));
    return keys;
  }

  absl::StatusOr<MergeRepeat> FindMerge(const MergeMark& mark) override {
    MergeRepeat repeat = MergeRepeat::kNone;
    RETURN_IF_ERROR(
        Read("SELECT 1 FROM merge_keys WHERE snapshot_id = 0 AND prefix = ? AND key = ?",
             {mark.prefix, mark.key}, [&](const Row&) { repeat = MergeRepeat::kKey; }));
    RETURN_IF_ERROR(Read("SELECT 1 FROM merge_requests WHERE id = ?", {mark.request_id},
                         [&](const Row&) { repeat = MergeRepeat::kRequest; }));
    return repeat;
  }

  absl::StatusOr<std::optional<WriterRecord>> FindWriter(std::string_view id) override {
    std::optional<WriterRecord> record;
    RETURN_IF_ERROR(Read("SELECT epoch, position, last_seen FROM writers WHERE id = ?", {id},
                         [&](const Row& row) {
                           record = {std::string(id), row.Int(0), row.Int(1),
                                     std::chrono::system_clock::from_time_t(row.Int(2))};
                         }));
    return record;
  }

  absl::StatusOr<std::vector<RefusedBatch>> ListRefusals(std::string_view writer_id, int64_t after,
                                                         int limit) override {
    std::vector<RefusedBatch> refusals;
    RETURN_IF_ERROR(Read(
        "SELECT sequence, code, message FROM refusals WHERE writer_id = ? AND sequence > ? "
        "ORDER BY sequence LIMIT ?",
        {writer_id, after, limit}, [&](const Row& row) {
          refusals.push_back(
              {row.Int(0), {static_cast<absl::StatusCode>(row.Int(1)), std::string(row.Bytes(2))}});
        }));
    return refusals;
  }

 private:
  template <typename T>
  absl::StatusOr<T> Transact(const std::function<absl::StatusOr<T>(SqliteConnection&)>& body) {
    const std::lock_guard lock(writer_mu_);
    absl::StatusOr<T> result;
    RETURN_IF_ERROR(writer_->InTransaction([&] { return (result = body(*writer_)).status(); }));
    return result;
  }

  absl::Status Read(const char* sql, std::initializer_list<SqliteConnection::Value> parameters,
                    const std::function<void(const Row&)>& on_row) {
    const std::lock_guard lock(reader_mu_);
    return reader_->Run(sql, parameters, on_row);
  }

  // Released last: closing any descriptor of the file drops SQLite's own locks.
  FileLock lock_;
  std::mutex writer_mu_;
  std::unique_ptr<SqliteConnection> writer_;
  std::mutex reader_mu_;
  std::unique_ptr<SqliteConnection> reader_;
};

absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& path) {
  ASSIGN_OR_RETURN(FileLock lock, FileLock::Acquire(path));
  ASSIGN_OR_RETURN(auto writer, SqliteConnection::Open(path));
  RETURN_IF_ERROR(PrepareSchema(*writer));
  ASSIGN_OR_RETURN(auto reader, SqliteConnection::Open(path));
  RETURN_IF_ERROR(reader->RunScript("PRAGMA query_only = ON"));
  return std::make_unique<SqliteStore>(std::move(lock), std::move(writer), std::move(reader));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(const std::string& path) {
  // From "./", so that SQLite takes no path for a URI or for ":memory:".
  return Annotate(Open(std::filesystem::path(".") / path), "store " + Printable(path));
}

}  // namespace calibrant
