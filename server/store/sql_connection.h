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
class SqlConnection {
 public:
  using Blob = std::span<const std::byte>;
  using Value = std::variant<std::optional<int64_t>, std::string_view, Blob>;
  using Values = std::initializer_list<Value>;

  // Valid during the call that it is passed to.
  class Row {
   public:
    virtual std::optional<int64_t> OptionalInt(int column) const = 0;
    virtual std::string_view Bytes(int column) const = 0;
    int64_t Int(int column) const { return OptionalInt(column).value_or(0); }

   protected:
    ~Row() = default;
  };
  using OnRow = std::function<void(const Row&)>;

  enum class Access {
    kRead,       // Sees one moment, and holds nobody up.
    kWrite,      // Beside other writers, with a lock on each row that it changes.
    kExclusive,  // Beside no other writer.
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

  // Commits what `body` does, or rolls all of it back. `body` must leave no `on_row` to be called.
  virtual absl::Status InTransaction(Access access, const std::function<absl::Status()>& body) = 0;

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

  absl::StatusOr<int64_t> CountRows(const char* sql, Values parameters = {}) {
    int64_t count = 0;
    RETURN_IF_ERROR(Run(sql, parameters, [&](const Row&) { ++count; }));
    return count;
  }
};

inline SqlConnection::Blob AsBlob(std::string_view bytes) {
  return std::as_bytes(std::span(bytes));
}

}  // namespace calibrant
