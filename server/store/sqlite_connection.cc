#include "server/store/sqlite_connection.h"

#include <sqlite3.h>

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "server/store/schema.h"

namespace calibrant {
namespace {

constexpr int64_t kApplicationId = 0x434C4252;  // "CLBR".

// SQLite reads a null pointer as NULL, and an empty view may have one.
int Bind(sqlite3_stmt* statement, int index, const SqlConnection::Value& value) {
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<SqlConnection::Blob>(&value)) {
    if (blob->empty()) return sqlite3_bind_zeroblob(statement, index, 0);
    return sqlite3_bind_blob64(statement, index, blob->data(), blob->size(), SQLITE_STATIC);
  }
  const auto number = std::get<std::optional<int64_t>>(value);
  return number ? sqlite3_bind_int64(statement, index, *number)
                : sqlite3_bind_null(statement, index);
}

class SqliteRow final : public SqlConnection::Row {
 public:
  explicit SqliteRow(sqlite3_stmt* statement) : statement_(statement) {}

  std::optional<int64_t> OptionalInt(int column) const override {
    if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
    return sqlite3_column_int64(statement_, column);
  }

  std::string_view Bytes(int column) const override {
    const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
    return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
  }

 private:
  sqlite3_stmt* statement_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SqlConnection>> SqliteConnection::OpenStore(
    const std::string& path) {
  // From "./", so that SQLite takes no path for a URI or for ":memory:".
  const std::string plain_path = std::filesystem::path(".") / path;
  ASSIGN_OR_RETURN(FileLock lock, FileLock::Acquire(plain_path));
  ASSIGN_OR_RETURN(auto db, Open(plain_path));
  db->Serve(std::make_shared<FileLock>(std::move(lock)));
  ASSIGN_OR_RETURN(const int64_t version, db->SchemaVersion());
  RETURN_IF_ERROR(CheckSchemaVersion(version));
  RETURN_IF_ERROR(db->RunScript(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
      "PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = OFF"));
  return db;
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> SqliteConnection::Open(const std::string& path) {
  std::unique_ptr<SqliteConnection> connection(new SqliteConnection(path));
  RETURN_IF_ERROR(connection->Check(sqlite3_open_v2(
      path.c_str(), &connection->db_, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr)));
  sqlite3_busy_timeout(connection->db_, /*ms=*/5000);
  // A backup comes from outside, and a view or a trigger in it could compute without end.
  sqlite3_db_config(connection->db_, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_db_config(connection->db_, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  sqlite3_db_config(connection->db_, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  return connection;
}

SqliteConnection::~SqliteConnection() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(db_);
}

absl::Status SqliteConnection::RunScript(const std::string& sql) {
  return Check(sqlite3_exec(db_, sql.c_str(), nullptr, nullptr, nullptr));
}

SqlConnection::ColumnTypes SqliteConnection::column_types() const {
  return {"INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "BLOB"};
}

absl::StatusOr<int64_t> SqliteConnection::SchemaVersion() {
  ASSIGN_OR_RETURN(const int64_t application, QueryInt("PRAGMA application_id"));
  if (application == kApplicationId) return QueryInt("PRAGMA user_version");
  ASSIGN_OR_RETURN(const int64_t tables, QueryInt("SELECT count(*) FROM sqlite_schema"));
  if (application == 0 && tables == 0) return 0;
  return InvalidArgument("it is not a Calibrant store");
}

absl::Status SqliteConnection::SetSchemaVersion(int64_t version) {
  return RunScript(
      fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId, version));
}

void SqliteConnection::Serve(std::shared_ptr<FileLock> lock) {
  lock_ = std::move(lock);
  sqlite3_db_config(db_, SQLITE_DBCONFIG_ENABLE_VIEW, 1, nullptr);
}

absl::StatusOr<std::unique_ptr<SqlConnection>> SqliteConnection::Another() const {
  ASSIGN_OR_RETURN(auto other, Open(path_));
  other->Serve(lock_);
  // It only reads, and each commit empties its cache of pages, which is outside the server's
  // budget. So that cache gets 512 KiB in place of 2,000.
  RETURN_IF_ERROR(other->RunScript("PRAGMA cache_size = -512"));
  return other;
}

// The file does not shrink, so the pages that deletes have freed count too.
absl::StatusOr<std::optional<int64_t>> SqliteConnection::FreeBytes() {
  ASSIGN_OR_RETURN(const int64_t pages, QueryInt("PRAGMA freelist_count"));
  ASSIGN_OR_RETURN(const int64_t page_bytes, QueryInt("PRAGMA page_size"));
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(path_, error);
  if (error) return std::nullopt;
  return static_cast<int64_t>(disk.available) + pages * page_bytes;
}

absl::Status SqliteConnection::PostSpan(const char* sql, std::span<const Value> parameters,
                                        OnRow on_row) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr) {
    RETURN_IF_ERROR(
        Check(sqlite3_prepare_v3(db_, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr)));
  }
  const absl::Cleanup reset = [&] { sqlite3_reset(statement); };
  int index = 0;
  for (const Value& parameter : parameters)
    RETURN_IF_ERROR(Check(Bind(statement, ++index, parameter)));
  int code = sqlite3_step(statement);
  for (; code == SQLITE_ROW; code = sqlite3_step(statement)) {
    if (on_row) on_row(SqliteRow(statement));
  }
  return Check(code);
}

// In WAL mode a later sync covers all earlier commits, and a crash can lose only the last ones.
absl::Status SqliteConnection::Write(Durability durability, const Body& stage,
                                     const Body& publish) {
  RETURN_IF_ERROR(SetDurability(durability));
  return Transact("BEGIN IMMEDIATE", [&] {
    RETURN_IF_ERROR(stage());
    return publish();
  });
}

absl::Status SqliteConnection::InTransaction(Access access, const Body& body) {
  RETURN_IF_ERROR(SetDurability(Durability::kSynced));
  return Transact(access == Access::kRead ? "BEGIN" : "BEGIN IMMEDIATE", body);
}

absl::Status SqliteConnection::SetDurability(Durability durability) {
  if (durability == durability_) return absl::OkStatus();
  RETURN_IF_ERROR(RunScript(durability == Durability::kSynced ? "PRAGMA synchronous = FULL"
                                                              : "PRAGMA synchronous = NORMAL"));
  durability_ = durability;
  return absl::OkStatus();
}

absl::Status SqliteConnection::Transact(const char* begin, const Body& body) {
  absl::Status status = Run(begin);
  if (status.ok()) status = body();
  if (status.ok()) status = Run("COMMIT");
  if (sqlite3_get_autocommit(db_) == 0) status.Update(Run("ROLLBACK"));
  return status;
}

absl::Status SqliteConnection::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const std::string message = fmt::format("SQLite: {}", sqlite3_errmsg(db_));
  switch (code) {
    case SQLITE_CONSTRAINT: return absl::AbortedError(message);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB: return absl::DataLossError(message);
    case SQLITE_ERROR:
    case SQLITE_READONLY:
    case SQLITE_TOOBIG: return absl::InternalError(message);
    case SQLITE_IOERR:
      return Unavailable("{}: {}", message,
                         std::generic_category().message(sqlite3_system_errno(db_)));
    default: return absl::UnavailableError(message);
  }
}

}  // namespace calibrant
