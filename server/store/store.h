// Where the state survives.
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

  // `location` is a SQLite file or a postgresql:// URL. It creates or migrates the tables, and
  // checks that it can write them. Errors name the location.
  static absl::StatusOr<std::unique_ptr<Store>> Open(
      const std::string& location, std::chrono::milliseconds timeout = kDefaultTimeout);

  // The two halves of that.
  static absl::StatusOr<std::unique_ptr<SqlConnection>> Connect(
      const std::string& location, std::chrono::milliseconds timeout = kDefaultTimeout);
  static absl::StatusOr<std::unique_ptr<Store>> Open(
      std::unique_ptr<SqlConnection> connection,
      std::chrono::milliseconds timeout = kDefaultTimeout);

  // The location without any password.
  static std::string Describe(const std::string& location);

  // Whether other servers may change it.
  bool shared() const { return shared_; }

  // The longest that anything waits for a connection, or for a word from the database.
  std::chrono::milliseconds timeout() const { return timeout_; }

  absl::Status Read(const Body& body);
  absl::Status Read(const char* sql, SqlConnection::Values parameters, SqlConnection::OnRow on_row);
  absl::StatusOr<int64_t> ReadInt(const char* sql, SqlConnection::Values parameters = {});

  // As SqlConnection::Write. Aborted means that a condition did not hold, and that nothing was
  // stored. After any other error, all or nothing was.
  absl::Status Write(Durability durability, const Body& stage, const Body& publish);
  absl::Status Write(Durability durability, const Body& publish);

  // One long transaction, beside which nobody writes.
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

// Whether an error may pass by itself.
inline bool IsPassing(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsAborted(status) || absl::IsCancelled(status);
}

// Whether an error says nothing of the request that met it, which may work if it is sent again.
inline bool IsServersFault(const absl::Status& status) {
  return IsPassing(status) || absl::IsInternal(status);
}

}  // namespace calibrant
