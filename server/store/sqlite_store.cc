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

namespace calibrant {
namespace {

using Row = SqliteConnection::Row;

constexpr int64_t kApplicationId = 0x434C4252;  // "CLBR".
constexpr int64_t kSchemaVersion = 1;

constexpr std::string_view kSchema = R"sql(
  CREATE TABLE tensors (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    settings BLOB NOT NULL,  -- A calibrant.v1.Settings message.
    channel_count INTEGER NOT NULL,
    last_step INTEGER,
    late_count INTEGER NOT NULL);
  CREATE TABLE summaries (
    tensor_id INTEGER NOT NULL REFERENCES tensors ON DELETE CASCADE,
    step INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (tensor_id, step));
  CREATE TABLE kept_batches (
    tensor_id INTEGER PRIMARY KEY REFERENCES tensors ON DELETE CASCADE,
    head BLOB NOT NULL,  -- A calibrant.v1.Tensor message without data.
    data BLOB NOT NULL);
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

SqliteConnection::Blob AsBlob(std::string_view bytes) { return std::as_bytes(std::span(bytes)); }

int64_t Seconds(Time time) { return std::chrono::system_clock::to_time_t(time); }

// Greater than every key that begins with `prefix`: UTF-8 has no byte 0xFF.
std::string EndOf(std::string_view prefix) { return std::string(prefix) + '\xFF'; }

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

absl::Status Write(SqliteConnection& db, const CommitGroup::TensorChange& change) {
  const TensorRecord& record = change.record;
  RETURN_IF_ERROR(
      db.Run("INSERT INTO tensors VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE "
             "SET settings = ?4, channel_count = ?5, last_step = ?6, late_count = ?7",
             {record.id, KeyOf(record.name), record.name,
              AsBlob(ToProto(record.settings).SerializeAsString()), record.channel_count,
              record.last_step, record.late_count}));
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
      if (!group.expire_writers_before) return absl::OkStatus();
      return writer_->Run("DELETE FROM writers WHERE last_seen < ?",
                          {Seconds(*group.expire_writers_before)});
    });
  }

  absl::StatusOr<int64_t> Delete(std::string_view key, std::string_view prefix) override {
    const std::lock_guard lock(writer_mu_);
    RETURN_IF_ERROR(writer_->Run("DELETE FROM tensors WHERE key = ? OR (key >= ? AND key < ?)",
                                 {key, prefix, prefix.empty() ? "" : EndOf(prefix)}));
    return writer_->changes();
  }

  absl::StatusOr<int64_t> LastTensorId() override {
    const std::lock_guard lock(reader_mu_);
    return reader_->QueryInt("SELECT seq FROM sqlite_sequence WHERE name = 'tensors'");
  }

  absl::StatusOr<std::optional<TensorRecord>> FindTensor(std::string_view key) override {
    std::optional<TensorRecord> record;
    std::string settings;
    RETURN_IF_ERROR(
        Read("SELECT id, name, settings, channel_count, last_step, late_count FROM tensors WHERE "
             "key = ?",
             {key}, [&](const Row& row) {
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

  absl::StatusOr<std::vector<std::string>> ListKeys(std::string_view prefix, std::string_view after,
                                                    int limit) override {
    std::vector<std::string> keys;
    RETURN_IF_ERROR(
        Read("SELECT key FROM tensors WHERE key >= ? AND key != ? AND key < ? ORDER BY key LIMIT ?",
             {std::max(prefix, after), after, EndOf(prefix), limit},
             [&](const Row& row) { keys.emplace_back(row.Bytes(0)); }));
    return keys;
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
