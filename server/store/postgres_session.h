// One session with PostgreSQL, through libpq, in which no call waits without a deadline.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/store/sql_connection.h"

struct pg_conn;
struct pg_result;

namespace calibrant {

// It stays in libpq's pipeline mode, but for scripts. After an error other than a script's Aborted
// it can only be destroyed, which rolls back. Not thread-safe.
class PostgresSession {
 public:
  using OnRow = SqlConnection::OnRow;
  using Values = std::span<const SqlConnection::Value>;

  static absl::StatusOr<std::unique_ptr<PostgresSession>> Open(const std::string& url,
                                                               std::chrono::milliseconds timeout);
  PostgresSession(const PostgresSession&) = delete;
  PostgresSession& operator=(const PostgresSession&) = delete;
  ~PostgresSession();

  // The longest that the database may be silent.
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

  // Whether nothing is posted, and the database has ended the session.
  bool HasEnded();

  // As SqlConnection's.
  absl::Status Post(const char* sql, Values values, OnRow on_row);
  absl::Status Flush();

  // The text of a statement, for a script, that runs `sql` with these values.
  absl::StatusOr<std::string> Spell(const char* sql, Values values);

  // Sends several statements as one message, which the database reads whole before it runs any.
  // `on_rows` are for the first statements, and may be null. Their rows can hold only numbers.
  absl::Status RunScript(const std::string& sql, std::span<const OnRow> on_rows = {});

 private:
  using Result = std::unique_ptr<pg_result, void (*)(pg_result*)>;

  PostgresSession(pg_conn* db, std::chrono::milliseconds timeout);

  // The name of the prepared statement.
  absl::StatusOr<const char*> Prepare(const char* sql, Values values);

  // Waits until all is sent, and if asked until a result has come.
  absl::Status Await(bool result);

  // Null after a statement's last.
  absl::StatusOr<Result> NextResult();

  // The error of `result`, or with none that of the session.
  absl::Status ErrorOf(const pg_result* result) const;

  pg_conn* const db_;
  std::chrono::milliseconds timeout_;
  std::map<const char*, std::string> statements_;  // Their names in this session.
  std::vector<OnRow> posted_;
  absl::Status unreplicated_;  // Set when a commit has stopped waiting for the standby.
};

}  // namespace calibrant
