#include "server/store/backup.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <optional>

#include "server/store/schema.h"
#include "server/store/sqlite_connection.h"

namespace calibrant {
namespace {

using Access = SqlConnection::Access;
using Row = SqlConnection::Row;
using Value = SqlConnection::Value;

struct Table {
  // A letter for each column: an integer, text, a blob, an entry's id, a commit's number, or the
  // time of a write.
  std::string_view columns;
  const char* select;
  const char* insert;
};

// Every version has these.
constexpr Table kMergeRequests = {
    "ti", "SELECT id, time FROM merge_requests ORDER BY 1",
    "INSERT INTO merge_requests VALUES (?1, ?2) ON CONFLICT DO NOTHING"};
constexpr Table kRefusals = {
    "tiit", "SELECT writer_id, sequence, code, message FROM refusals ORDER BY 1, 2",
    "INSERT INTO refusals VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING"};
constexpr Table kSources = {
    "ttiiiii",
    "SELECT top_prefix, labels, labels_hash, batch_count, value_count, non_finite_count, "
    "last_seen FROM sources ORDER BY 1, 3",
    "INSERT INTO sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"};
constexpr Table kSnapshots = {
    "nttii", "SELECT id, prefix, tag, create_time, tensor_count FROM snapshots ORDER BY id",
    "INSERT INTO snapshots VALUES (?1, ?2, ?3, ?4, ?5)"};

constexpr std::array<Table, 10> kTables = {{
    {"n", "SELECT number FROM clock", "UPDATE clock SET number = ?1 + 1, replaced = ?1 + 1"},
    kSnapshots,
    {"eittnnni", "SELECT * FROM entries ORDER BY 1",
     "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"},
    {"enniiiiwb", "SELECT * FROM pieces ORDER BY 1, 2, 3, 4",
     "INSERT INTO pieces VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)"},
    {"iib", "SELECT * FROM blocks ORDER BY 1, 2", "INSERT INTO blocks VALUES (?1, ?2, ?3)"},
    {"iittnii", "SELECT * FROM sweeps ORDER BY 1",
     "INSERT INTO sweeps VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"},
    kMergeRequests,
    // A writer goes back with the data, so that its client learns if the backup is behind it.
    {"tiii", "SELECT id, epoch, position, last_seen FROM positions ORDER BY 1",
     "INSERT INTO positions VALUES (?1, ?2, ?3, ?4) "
     "ON CONFLICT (id) DO UPDATE SET epoch = positions.epoch + ?2, position = ?3, last_seen = ?4"},
    kRefusals,
    kSources,
}};

// Only for their checksum.
constexpr std::array<Table, 9> kTablesOfVersion1 = {{
    kSnapshots,
    {"iitttbiiiii",
     "SELECT id, snapshot_id, key, name, top_prefix, settings, channel_count, last_step, "
     "late_count, version, write_time FROM tensors ORDER BY id"},
    {"iib", "SELECT tensor_id, step, data FROM summaries ORDER BY 1, 2"},
    {"ibb", "SELECT tensor_id, head, data FROM kept_batches ORDER BY 1"},
    {"itt", "SELECT snapshot_id, prefix, key FROM merge_keys ORDER BY 1, 2, 3"},
    kMergeRequests,
    {"tiii", "SELECT id, epoch, position, last_seen FROM writers ORDER BY 1"},
    kRefusals,
    kSources,
}};

// How the rows change on their way.
struct Adjustment {
  int64_t commits_before = 0;  // So that no commit's number is used twice in the store.
  // Makes the ids new. The same tensor may just have been deleted here, and a sweep or another
  // replica's cache must not take the loaded one for that.
  int64_t id_mask = 0;
  std::optional<Time> write_time;

  Value Apply(char letter, const Row& row, int column) const {
    if (letter == 't') return row.Bytes(column);
    if (letter == 'b') return AsBlob(row.Bytes(column));
    if (letter == 'e') return row.Int(column) ^ id_mask;
    if (letter == 'w' && write_time) return Seconds(*write_time);
    const std::optional<int64_t> value = row.OptionalInt(column);
    return letter == 'n' && value > 0 && value < kCurrent ? *value + commits_before : value;
  }
};

// Not a token: small ids would then land on the tokens that this process gives out next.
int64_t NewIdMask() { return RandomId(1, kForever - 1); }

// Inside a transaction on each side.
absl::Status CopyTables(SqlConnection& from, SqlConnection& to, const Adjustment& adjustment) {
  for (const Table& table : kTables) {
    absl::Status status;
    status.Update(from.Run(table.select, {}, [&](const Row& row) {
      std::vector<Value> values;
      for (const char letter : table.columns)
        values.push_back(adjustment.Apply(letter, row, static_cast<int>(values.size())));
      if (status.ok()) status = to.PostSpan(table.insert, values, {});
    }));
    status.Update(to.Flush());
    RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

// SQLite gives a number's bytes as its decimal digits, and none for NULL.
absl::StatusOr<int64_t> Checksum(SqliteConnection& file, std::span<const Table> tables) {
  uint64_t checksum = 0;
  for (const Table& table : tables) {
    RETURN_IF_ERROR(file.Run(table.select, {}, [&](const Row& row) {
      for (int i = 0; i < std::ssize(table.columns); ++i) {
        const std::string_view bytes = row.Bytes(i);
        checksum = XXH64(bytes.data(), bytes.size(), checksum);
      }
    }));
  }
  return static_cast<int64_t>(checksum);
}

// The file is a temporary one, so it need not survive a crash.
absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenUnsynced(const std::string& path) {
  ASSIGN_OR_RETURN(auto file, SqliteConnection::Open(path));
  RETURN_IF_ERROR(file->RunScript("PRAGMA synchronous = OFF"));
  return file;
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> OpenBackup(const std::string& path) {
  ASSIGN_OR_RETURN(auto file, OpenUnsynced(path));
  ASSIGN_OR_RETURN(const int64_t version, file->SchemaVersion());
  if (version == 0) return InvalidArgument("it is not a Calibrant store");
  RETURN_IF_ERROR(CheckSchemaVersion(version));
  const absl::StatusOr<int64_t> stated = file->QueryInt("SELECT checksum FROM backup");
  if (absl::IsInternal(stated.status()))
    return InvalidArgument("it is a store and not a backup; serve it, and take a backup of that");
  RETURN_IF_ERROR(stated.status());
  const absl::StatusOr<int64_t> found =
      version == 1 ? Checksum(*file, kTablesOfVersion1) : Checksum(*file, kTables);
  if (!found.ok() || *found != *stated)
    return DataLoss("its checksum does not match; it is damaged, or has been changed");
  RETURN_IF_ERROR(Migrate(*file));
  return file;
}

}  // namespace

absl::Status WriteBackup(Store& store, const std::string& path) {
  std::unique_ptr<SqlConnection> source;
  RETURN_IF_ERROR(store.Read([&](SqlConnection& db) -> absl::Status {
    ASSIGN_OR_RETURN(source, db.Another());
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const auto file, OpenUnsynced(path));
  RETURN_IF_ERROR(file->RunScript("PRAGMA journal_mode = MEMORY"));
  RETURN_IF_ERROR(Migrate(*file));
  return file->InTransaction(Access::kExclusive, [&] {
    RETURN_IF_ERROR(
        source->InTransaction(Access::kRead, [&] { return CopyTables(*source, *file, {}); }));
    ASSIGN_OR_RETURN(const int64_t checksum, Checksum(*file, kTables));
    RETURN_IF_ERROR(file->RunScript("CREATE TABLE backup (checksum BIGINT NOT NULL)"));
    return file->Run("INSERT INTO backup VALUES (?1)", {checksum});
  });
}

absl::StatusOr<int64_t> LoadBackup(Store& store, const std::string& path, Time now) {
  ASSIGN_OR_RETURN(const auto file, OpenBackup(path));
  int64_t count = 0;
  RETURN_IF_ERROR(store.WriteExclusively([&](SqlConnection& db) -> absl::Status {
    ASSIGN_OR_RETURN(
        const int64_t is_held,
        db.QueryInt("SELECT 1 WHERE EXISTS (SELECT 1 FROM snapshots) OR EXISTS (SELECT 1 "
                    "FROM lifetimes WHERE kind = 0 AND born <= ?1 AND died > ?1)",
                    {kCurrent}));
    if (is_held != 0) return Conflict("the server's store is not empty");
    for (const char* unswept : {"DELETE FROM blocks", "DELETE FROM pieces", "DELETE FROM entries",
                                "DELETE FROM sweeps", "DELETE FROM sources"}) {
      RETURN_IF_ERROR(db.Post(unswept));
    }
    ASSIGN_OR_RETURN(const int64_t commits, db.QueryInt("SELECT number FROM clock"));
    RETURN_IF_ERROR(CopyTables(*file, db, {commits, NewIdMask(), now}));
    ASSIGN_OR_RETURN(count, db.QueryInt("SELECT count(*) FROM lifetimes "
                                        "WHERE kind = 0 AND born <= ?1 AND died > ?1",
                                        {kCurrent}));
    return db.Post(
        "DELETE FROM refusals WHERE sequence > (SELECT position FROM positions WHERE id = "
        "writer_id)");
  }));
  return count;
}

}  // namespace calibrant
