// What the store needs of a database.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "kernels/base/status.h"

namespace calibrant {

// Statements are literals in the SQL that SQLite and PostgreSQL share, with parameters ?1, ?2 and
// so on. Each is prepared once. Text compares as bytes. Not thread-safe.
//
// A fault that may pass is Unavailable, and one that will not is Internal. A broken constraint is
// Aborted, and damaged data is DataLoss.
class SqlConnection {
 public:
  using Blob = std::span<const std::byte>;
  using Value = std::variant<std::optional<int64_t>, std::string_view, Blob>;
  using Values = std::initializer_list<Value>;
  using Body = std::function<absl::Status()>;

  // Valid during the call that it is passed to.
  class Row {
   public:
    virtual std::optional<int64_t> OptionalInt(int column) const = 0;
    virtual std::string_view Bytes(int column) const = 0;
    int64_t Int(int column) const { return OptionalInt(column).value_or(0); }
    std::string Text(int column) const { return std::string(Bytes(column)); }

   protected:
    ~Row() = default;
  };
  using OnRow = std::function<void(const Row&)>;

  enum class Access {
    kRead,       // Sees one moment, and holds nobody up.
    kExclusive,  // Holds every writer up until it ends.
  };

  enum class Durability {
    kSynced,    // Survives power loss.
    kUnsynced,  // May be lost whole, until a later synced write.
  };

  // A database's words for what the tables need.
  struct ColumnTypes {
    std::string_view id;  // A primary key that is never given out twice.
    std::string_view text;
    std::string_view blob;
    std::string_view raw_blob;  // What follows a column's name in ALTER TABLE, or nothing.
  };

  virtual ~SqlConnection() = default;

  // A new connection to the same database.
  virtual absl::StatusOr<std::unique_ptr<SqlConnection>> Another() const = 0;

  // Whether other servers may use the database too.
  virtual bool shared() const = 0;

  // How much more the database could hold, if that can be known.
  virtual absl::StatusOr<std::optional<int64_t>> FreeBytes() = 0;

  // Statements run in order, and by the next Flush at the latest, so that many can share a round
  // trip. `parameters` are read at once. After an error no `on_row` is left to call.
  virtual absl::Status PostSpan(const char* sql, std::span<const Value> parameters,
                                OnRow on_row) = 0;
  virtual absl::Status Flush() = 0;

  // One transaction in two parts. `stage` may only insert rows that no other writer can want, and
  // runs beside other writers. `publish` runs alone, and sees all that they have committed.
  //
  // `publish` only posts its statements, and cannot wait for their results; it checks a condition
  // by breaking a constraint. The database gets them and the commit as one message, so it never
  // holds a lock while it waits for this process, and a frozen replica holds nobody up.
  virtual absl::Status Write(Durability durability, const Body& stage, const Body& publish) = 0;

  // For backups and migrations, which take long and read as they go. Commits what `body` does, or
  // rolls all of it back. `body` must leave no `on_row` to be called.
  virtual absl::Status InTransaction(Access access, const Body& body) = 0;

  // For migrations. The version is 0 in a database that has none of our tables.
  virtual ColumnTypes column_types() const = 0;
  virtual absl::Status RunScript(const std::string& sql) = 0;
  virtual absl::StatusOr<int64_t> SchemaVersion() = 0;
  virtual absl::Status SetSchemaVersion(int64_t version) = 0;

  absl::Status Post(const char* sql, Values parameters = {}, OnRow on_row = {}) {
    return PostSpan(sql, parameters, std::move(on_row));
  }

  absl::Status Run(const char* sql, Values parameters = {}, OnRow on_row = {}) {
    RETURN_IF_ERROR(Post(sql, parameters, std::move(on_row)));
    return Flush();
  }

  // The first column of the statement's last row, or 0.
  absl::StatusOr<int64_t> QueryInt(const char* sql, Values parameters = {}) {
    int64_t value = 0;
    RETURN_IF_ERROR(Run(sql, parameters, [&](const Row& row) { value = row.Int(0); }));
    return value;
  }
};

inline SqlConnection::Blob AsBlob(std::string_view bytes) {
  return std::as_bytes(std::span(bytes));
}

}  // namespace calibrant
