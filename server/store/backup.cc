// The store's backups. A backup is a SQLite store, with a checksum of its rows.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <unordered_map>

#include "server/store/sqlite_connection.h"
#include "server/store/store.h"

namespace calibrant {
namespace {

using Access = SqlConnection::Access;
using Row = SqlConnection::Row;
using Value = SqlConnection::Value;

struct Table {
  // A letter for each column of `select`: an integer, text, a blob, or the id of a snapshot or of a
  // name. A capital marks the row's own id, which `insert` leaves out and returns anew.
  std::string_view columns;
  const char* select;
  const char* insert;
};

// Each refers only to those before it.
constexpr std::array<Table, 9> kTables = {{
    {"Sttii", "SELECT id, prefix, tag, create_time, tensor_count FROM snapshots ORDER BY id",
     "INSERT INTO snapshots (prefix, tag, create_time, tensor_count) VALUES (?1, ?2, ?3, ?4) "
     "RETURNING id"},
    {"Nstttbiiiii",
     "SELECT id, snapshot_id, key, name, top_prefix, settings, channel_count, last_step, "
     "late_count, version, write_time FROM tensors ORDER BY id",
     "INSERT INTO tensors (snapshot_id, key, name, top_prefix, settings, channel_count, last_step, "
     "late_count, version, write_time) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) "
     "RETURNING id"},
    {"nib", "SELECT tensor_id, step, data FROM summaries ORDER BY 1, 2",
     "INSERT INTO summaries VALUES (?1, ?2, ?3)"},
    {"nbb", "SELECT tensor_id, head, data FROM kept_batches ORDER BY 1",
     "INSERT INTO kept_batches VALUES (?1, ?2, ?3)"},
    {"stt", "SELECT snapshot_id, prefix, key FROM merge_keys ORDER BY 1, 2, 3",
     "INSERT INTO merge_keys VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING"},
    {"ti", "SELECT id, time FROM merge_requests ORDER BY 1",
     "INSERT INTO merge_requests VALUES (?1, ?2) ON CONFLICT DO NOTHING"},
    // A writer goes back with the data, so that its client learns if the backup is behind it.
    {"tiii", "SELECT id, epoch, position, last_seen FROM writers ORDER BY 1",
     "INSERT INTO writers VALUES (?1, ?2, ?3, ?4) "
     "ON CONFLICT (id) DO UPDATE SET epoch = writers.epoch + ?2, position = ?3, last_seen = ?4"},
    {"tiit", "SELECT writer_id, sequence, code, message FROM refusals ORDER BY 1, 2",
     "INSERT INTO refusals VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING"},
    {"ttiiiii",
     "SELECT top_prefix, labels, labels_hash, batch_count, value_count, non_finite_count, "
     "last_seen FROM sources ORDER BY 1, 3",
     "INSERT INTO sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"},
}};

// Copies all tables, inside a transaction on each side.
class Copier {
 public:
  explicit Copier(SqlConnection& to) : to_(to) {}

  absl::Status CopyFrom(SqlConnection& from) {
    for (const Table& table : kTables) {
      absl::Status status;
      status.Update(from.Run(table.select, {}, [&](const Row& row) {
        if (status.ok()) status = Insert(table, row);
      }));
      status.Update(to_.Flush());
      RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

 private:
  using NewIds = std::unordered_map<int64_t, int64_t>;

  absl::Status Insert(const Table& table, const Row& row) {
    std::vector<Value> values;
    SqlConnection::OnRow note_id;
    for (int i = 0; i < std::ssize(table.columns); ++i) {
      const char kind = table.columns[i];
      NewIds& ids = kind == 'S' || kind == 's' ? snapshots_ : names_;
      if (kind == 'S' || kind == 'N') {
        note_id = [&id = ids[row.Int(i)]](const Row& inserted) { id = inserted.Int(0); };
      } else if (kind == 's' || kind == 'n') {
        const auto found = ids.find(row.Int(i));
        if (found == ids.end()) return DataLoss("a row belongs to no name or snapshot");
        values.emplace_back(found->second);
      } else if (kind == 'i') {
        values.emplace_back(row.OptionalInt(i));
      } else {
        values.push_back(kind == 't' ? Value(row.Bytes(i)) : Value(AsBlob(row.Bytes(i))));
      }
    }
    return to_.PostSpan(table.insert, values, std::move(note_id));
  }

  SqlConnection& to_;
  NewIds snapshots_ = {{kCurrent, kCurrent}};
  NewIds names_;
};

// SQLite gives a number's bytes as its decimal digits, and none for NULL.
absl::StatusOr<int64_t> Checksum(SqliteConnection& file) {
  uint64_t checksum = 0;
  for (const Table& table : kTables) {
    RETURN_IF_ERROR(file.Run(table.select, {}, [&](const Row& row) {
      for (int i = 0; i < std::ssize(table.columns); ++i) {
        const std::string_view bytes = row.Bytes(i);
        checksum = XXH64(bytes.data(), bytes.size(), checksum);
      }
    }));
  }
  return static_cast<int64_t>(checksum);
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenBackup(const std::string& path) {
  ASSIGN_OR_RETURN(auto file, SqliteConnection::Open(path));
  RETURN_IF_ERROR(file->CheckIsStore());
  const absl::StatusOr<int64_t> stated = file->QueryInt("SELECT checksum FROM backup");
  if (absl::IsUnavailable(stated.status()))
    return InvalidArgument("it is a store and not a backup; serve it, and take a backup of that");
  RETURN_IF_ERROR(stated.status());
  const absl::StatusOr<int64_t> found = Checksum(*file);
  if (!found.ok() || *found != *stated)
    return DataLoss("its checksum does not match; it is damaged, or has been changed");
  return file;
}

}  // namespace

absl::Status Store::WriteBackup(const std::string& path) {
  ASSIGN_OR_RETURN(const auto source, reader_.Take()->Another());
  ASSIGN_OR_RETURN(const auto file, SqliteConnection::Open(path));
  RETURN_IF_ERROR(file->RunScript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF"));
  RETURN_IF_ERROR(file->CreateTables());
  return file->InTransaction(Access::kExclusive, [&] {
    RETURN_IF_ERROR(
        source->InTransaction(Access::kRead, [&] { return Copier(*file).CopyFrom(*source); }));
    ASSIGN_OR_RETURN(const int64_t checksum, Checksum(*file));
    RETURN_IF_ERROR(file->RunScript("CREATE TABLE backup (checksum BIGINT NOT NULL)"));
    return file->Run("INSERT INTO backup VALUES (?1)", {checksum});
  });
}

absl::StatusOr<int64_t> Store::LoadBackup(const std::string& path, Time now) {
  ASSIGN_OR_RETURN(const auto file, OpenBackup(path));
  return Exclusively<int64_t>([&](SqlConnection& db) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(const int64_t held, db.CountRows("SELECT 1 FROM tensors LIMIT 1"));
    if (held > 0) return Conflict("the server's store is not empty");
    RETURN_IF_ERROR(db.Post("DELETE FROM merge_keys"));
    RETURN_IF_ERROR(db.Post("DELETE FROM sources"));
    RETURN_IF_ERROR(Copier(db).CopyFrom(*file));
    RETURN_IF_ERROR(db.Post("UPDATE tensors SET write_time = ?1", {Seconds(now)}));
    RETURN_IF_ERROR(
        db.Post("DELETE FROM refusals WHERE sequence > (SELECT position FROM writers WHERE id = "
                "writer_id)"));
    return db.QueryInt("SELECT count(*) FROM tensors WHERE snapshot_id = 0");
  });
}

}  // namespace calibrant
