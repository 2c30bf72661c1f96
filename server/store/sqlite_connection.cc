#include "server/store/sqlite_connection.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// SQLite reads a null pointer as NULL, and an empty view may have one.
int Bind(sqlite3_stmt* statement, int index, const SqliteConnection::Value& value) {
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<SqliteConnection::Blob>(&value)) {
    if (blob->empty()) return sqlite3_bind_zeroblob(statement, index, 0);
    return sqlite3_bind_blob64(statement, index, blob->data(), blob->size(), SQLITE_STATIC);
  }
  const auto number = std::get<std::optional<int64_t>>(value);
  return number ? sqlite3_bind_int64(statement, index, *number)
                : sqlite3_bind_null(statement, index);
}

}  // namespace

std::optional<int64_t> SqliteConnection::Row::OptionalInt(int column) const {
  if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_int64(statement_, column);
}

std::string_view SqliteConnection::Row::Bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> SqliteConnection::Open(const std::string& path) {
  sqlite3* db = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  auto connection = std::make_unique<SqliteConnection>(db);
  RETURN_IF_ERROR(connection->Check(code));
  sqlite3_busy_timeout(db, /*ms=*/5000);
  return connection;
}

SqliteConnection::~SqliteConnection() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(db_);
}

absl::Status SqliteConnection::RunScript(const std::string& sql) {
  return Check(sqlite3_exec(db_, sql.c_str(), nullptr, nullptr, nullptr));
}

absl::Status SqliteConnection::Run(const char* sql, std::initializer_list<Value> parameters,
                                   const std::function<void(const Row&)>& on_row) {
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
    if (on_row) on_row(Row(statement));
  }
  return Check(code);
}

absl::StatusOr<int64_t> SqliteConnection::QueryInt(const char* sql,
                                                   std::initializer_list<Value> parameters) {
  int64_t value = 0;
  RETURN_IF_ERROR(Run(sql, parameters, [&](const Row& row) { value = row.Int(0); }));
  return value;
}

absl::Status SqliteConnection::InTransaction(const std::function<absl::Status()>& body) {
  absl::Status status = Run("BEGIN IMMEDIATE");
  if (status.ok()) status = body();
  if (status.ok()) status = Run("COMMIT");
  if (sqlite3_get_autocommit(db_) == 0) status.Update(Run("ROLLBACK"));
  return status;
}

int64_t SqliteConnection::changes() const { return sqlite3_changes64(db_); }

absl::Status SqliteConnection::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
  return {damaged ? absl::StatusCode::kDataLoss : absl::StatusCode::kUnavailable,
          fmt::format("SQLite: {}", sqlite3_errmsg(db_))};
}

}  // namespace calibrant
