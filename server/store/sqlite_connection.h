// A SQLite file.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/store/file_lock.h"
#include "server/store/sql_connection.h"

struct sqlite3;
struct sqlite3_stmt;

namespace calibrant {

class SqliteConnection final : public SqlConnection {
 public:
  // Opens a store for this process alone, and creates it if it is missing or empty. Any other file
  // is left untouched.
  static absl::StatusOr<std::unique_ptr<SqlConnection>> OpenStore(const std::string& path);

  // Opens a file that exists, as it is.
  static absl::StatusOr<std::unique_ptr<SqliteConnection>> Open(const std::string& path);

  SqliteConnection(const SqliteConnection&) = delete;
  SqliteConnection& operator=(const SqliteConnection&) = delete;
  ~SqliteConnection() override;

  // Runs several statements without parameters.
  absl::Status RunScript(const std::string& sql);

  absl::Status CreateTables();
  absl::Status CheckIsStore();

  absl::StatusOr<std::unique_ptr<SqlConnection>> Another() const override;
  bool shared() const override { return false; }
  absl::StatusOr<std::optional<int64_t>> FreeBytes() override;
  absl::Status PostSpan(const char* sql, std::span<const Value> parameters, OnRow on_row) override;
  absl::Status Flush() override { return absl::OkStatus(); }
  absl::Status InTransaction(Access access, const std::function<absl::Status()>& body) override;

 private:
  explicit SqliteConnection(std::string path) : path_(std::move(path)) {}

  absl::Status Check(int code) const;

  // Outlives every connection: closing any descriptor of the file drops SQLite's own locks.
  std::shared_ptr<FileLock> lock_;
  std::string path_;
  sqlite3* db_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace calibrant
