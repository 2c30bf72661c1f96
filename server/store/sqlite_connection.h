// A thin owner of a SQLite connection and its prepared statements.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace calibrant {

// Not thread-safe.
class SqliteConnection {
 public:
  using Blob = std::span<const std::byte>;
  using Value = std::variant<std::optional<int64_t>, std::string_view, Blob>;

  // Valid during the call that it is passed to.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    std::optional<int64_t> OptionalInt(int column) const;
    int64_t Int(int column) const { return OptionalInt(column).value_or(0); }
    std::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<std::unique_ptr<SqliteConnection>> Open(const std::string& path);

  explicit SqliteConnection(sqlite3* db) : db_(db) {}
  SqliteConnection(const SqliteConnection&) = delete;
  SqliteConnection& operator=(const SqliteConnection&) = delete;
  ~SqliteConnection();

  // Runs several statements without parameters.
  absl::Status RunScript(const std::string& sql);

  // Runs one statement, which is prepared once. `sql` must be a literal.
  absl::Status Run(const char* sql, std::initializer_list<Value> parameters = {},
                   const std::function<void(const Row&)>& on_row = {});

  // The first column of the statement's last row, or 0.
  absl::StatusOr<int64_t> QueryInt(const char* sql, std::initializer_list<Value> parameters = {});

  // Commits what `body` does, or rolls all of it back.
  absl::Status InTransaction(const std::function<absl::Status()>& body);

  // The rows that the last statement inserted, updated or deleted.
  int64_t changes() const;

 private:
  absl::Status Check(int code) const;

  sqlite3* db_;
  std::map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace calibrant
