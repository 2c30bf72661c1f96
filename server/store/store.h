// The database that holds the server's durable state: SQLite or PostgreSQL.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/store/connection_pool.h"
#include "server/store/sql_connection.h"

namespace calibrant {

// A database with the current schema, and this server's connections to it. The other files of this
// directory hold the statements, by topic.
//
// Thread-safe. Reads see every finished write, of any server, and never wait for one that is
// running. Writes take turns, so long work is done as many short ones.
class Store {
 public:
  using Body = std::function<absl::Status(SqlConnection&)>;
  using Durability = SqlConnection::Durability;

  static constexpr std::chrono::seconds kDefaultTimeout{15};

  // Opens the store at `location`, which is a SQLite file or a postgresql:// URL. Creates or
  // migrates the tables, and checks that they can be written. Errors name the location.
  static absl::StatusOr<std::unique_ptr<Store>> Open(
      const std::string& location, std::chrono::milliseconds timeout = kDefaultTimeout);

  // The two steps of the Open above: connecting, and then preparing the tables.
  static absl::StatusOr<std::unique_ptr<SqlConnection>> Connect(
      const std::string& location, std::chrono::milliseconds timeout = kDefaultTimeout);
  static absl::StatusOr<std::unique_ptr<Store>> Open(
      std::unique_ptr<SqlConnection> connection,
      std::chrono::milliseconds timeout = kDefaultTimeout);

  // Returns the location without any password.
  static std::string Describe(const std::string& location);

  // Whether other servers may change the store.
  bool shared() const { return shared_; }

  // The longest that a call waits for a connection, or for an answer from the database.
  std::chrono::milliseconds timeout() const { return timeout_; }

  absl::Status Read(const Body& body);
  absl::Status Read(const char* sql, SqlConnection::Values parameters, SqlConnection::OnRow on_row);
  absl::StatusOr<int64_t> ReadInt(const char* sql, SqlConnection::Values parameters = {});

  // Runs one transaction, as SqlConnection::Write does. Aborted means that a condition did not
  // hold, and that nothing was stored. After any other error, either all or nothing was stored.
  absl::Status Write(Durability durability, const Body& stage, const Body& publish);
  absl::Status Write(Durability durability, const Body& publish);

  // Runs one long transaction, during which no other write runs.
  absl::Status WriteExclusively(const Body& body);

  // Makes a write that touches every table and leaves nothing behind.
  absl::Status CheckWritable();

 private:
  using Connections = std::vector<std::unique_ptr<SqlConnection>>;

  Store(Connections writer, Connections readers, std::chrono::milliseconds timeout);

  const bool shared_;
  const std::chrono::milliseconds timeout_;
  ConnectionPool writer_;
  ConnectionPool readers_;
};

// Whether an error is temporary, so that it may go away by itself.
inline bool IsPassing(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsAborted(status) || absl::IsCancelled(status);
}

// Whether an error is the server's fault and not the request's, so that the request may work if it
// is sent again.
inline bool IsServersFault(const absl::Status& status) {
  return IsPassing(status) || absl::IsInternal(status);
}

}  // namespace calibrant
