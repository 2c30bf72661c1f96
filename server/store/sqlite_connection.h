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
  // Opens a store for this process alone, and creates the file if it is missing. A file of
  // another program, or of a later release, is left untouched.
  static absl::StatusOr<std::unique_ptr<SqlConnection>> OpenStore(const std::string& path);

  // Opens a file that exists, as it is.
  static absl::StatusOr<std::unique_ptr<SqliteConnection>> Open(const std::string& path);

  SqliteConnection(const SqliteConnection&) = delete;
  SqliteConnection& operator=(const SqliteConnection&) = delete;
  ~SqliteConnection() override;

  absl::StatusOr<std::unique_ptr<SqlConnection>> Another() const override;
  bool shared() const override { return false; }
  absl::StatusOr<std::optional<int64_t>> FreeBytes() override;
  absl::Status PostSpan(const char* sql, std::span<const Value> parameters, OnRow on_row) override;
  absl::Status Flush() override { return absl::OkStatus(); }
  absl::Status Write(Durability durability, const Body& stage, const Body& publish) override;
  absl::Status InTransaction(Access access, const Body& body) override;
  ColumnTypes column_types() const override;
  absl::Status RunScript(const std::string& sql) override;
  absl::StatusOr<int64_t> SchemaVersion() override;
  absl::Status SetSchemaVersion(int64_t version) override;

 private:
  explicit SqliteConnection(std::string path) : path_(std::move(path)) {}

  // Makes it a connection of the server that holds `lock`.
  void Serve(std::shared_ptr<FileLock> lock);
  absl::Status SetDurability(Durability durability);
  absl::Status Transact(const char* begin, const Body& body);
  absl::Status Check(int code) const;

  // Outlives every connection: closing any descriptor of the file drops SQLite's own locks.
  std::shared_ptr<FileLock> lock_;
  std::string path_;
  sqlite3* db_ = nullptr;
  Durability durability_ = Durability::kSynced;
  std::map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace calibrant
