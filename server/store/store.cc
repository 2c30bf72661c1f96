#include "server/store/store.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/name.h"
#include "server/state/piece.h"
#include "server/store/postgres_connection.h"
#include "server/store/schema.h"
#include "server/store/sqlite_connection.h"

namespace calibrant {
namespace {

// No read holds a connection while it decodes, so a few serve any number of calls.
constexpr int kReaderCount = 4;

// Or meant as one, so that a slip does not become the name of a file, with the password in it.
bool IsUrl(std::string_view location) {
  return std::ranges::any_of(
      std::array{"://", "postgres:", "postgresql:", "password=", "dbname="},
      [&](const char* sign) { return location.find(sign) != std::string::npos; });
}

// For each table, the statements that the server needs a right to, on no rows.
#define CALIBRANT_TOUCH(table, column)                            \
  "INSERT INTO " table " SELECT * FROM " table " WHERE FALSE",    \
      "UPDATE " table " SET " column " = " column " WHERE FALSE", \
      "DELETE FROM " table " WHERE FALSE"
constexpr std::array kTouchEveryTable = {CALIBRANT_TOUCH("clock", "number"),
                                         CALIBRANT_TOUCH("conflicts", "found"),
                                         CALIBRANT_TOUCH("entries", "died"),
                                         CALIBRANT_TOUCH("pieces", "retired"),
                                         CALIBRANT_TOUCH("blocks", "part"),
                                         CALIBRANT_TOUCH("sweeps", "number"),
                                         CALIBRANT_TOUCH("snapshots", "tensor_count"),
                                         CALIBRANT_TOUCH("positions", "epoch"),
                                         CALIBRANT_TOUCH("refusals", "code"),
                                         CALIBRANT_TOUCH("merge_requests", "time"),
                                         CALIBRANT_TOUCH("sources", "last_seen"),
                                         "SELECT 1 FROM lifetimes WHERE FALSE"};
#undef CALIBRANT_TOUCH

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& location,
                                                   std::chrono::milliseconds timeout) {
  const std::string label = "store " + Describe(location);
  ASSIGN_OR_RETURN(auto connection, Annotate(Connect(location, timeout), label));
  return Annotate(Open(std::move(connection), timeout), label);
}

absl::StatusOr<std::unique_ptr<SqlConnection>> Store::Connect(const std::string& location,
                                                              std::chrono::milliseconds timeout) {
  if (!IsUrl(location)) return SqliteConnection::OpenStore(location);
  if (location.starts_with("postgresql://") || location.starts_with("postgres://"))
    return ConnectToPostgres(location, timeout);
  return InvalidArgument("a URL must begin with postgresql://");
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(std::unique_ptr<SqlConnection> connection,
                                                   std::chrono::milliseconds timeout) {
  RETURN_IF_ERROR(Migrate(*connection));
  Connections readers(kReaderCount);
  for (auto& reader : readers) {
    ASSIGN_OR_RETURN(reader, connection->Another());
  }
  Connections writer;
  writer.push_back(std::move(connection));
  std::unique_ptr<Store> store(new Store(std::move(writer), std::move(readers), timeout));
  // A fault that may pass, such as a full disk, keeps nobody from reading or deleting.
  if (const absl::Status status = store->CheckWritable(); !absl::IsUnavailable(status))
    RETURN_IF_ERROR(status);
  return store;
}

std::string Store::Describe(const std::string& location) {
  if (!IsUrl(location)) return Printable(location);
  const std::string text = DescribePostgresUrl(location);
  return text.empty() ? "URL" : Printable(text);
}

Store::Store(Connections writer, Connections readers, std::chrono::milliseconds timeout)
    : shared_(writer[0]->shared()),
      timeout_(timeout),
      writer_(std::move(writer), timeout),
      readers_(std::move(readers), timeout) {}

absl::Status Store::Read(const Body& body) {
  ASSIGN_OR_RETURN(const ConnectionPool::Loan db, readers_.Borrow());
  return body(*db);
}

absl::Status Store::Read(const char* sql, SqlConnection::Values parameters,
                         SqlConnection::OnRow on_row) {
  ASSIGN_OR_RETURN(const ConnectionPool::Loan db, readers_.Borrow());
  return db->Run(sql, parameters, std::move(on_row));
}

absl::StatusOr<int64_t> Store::ReadInt(const char* sql, SqlConnection::Values parameters) {
  ASSIGN_OR_RETURN(const ConnectionPool::Loan db, readers_.Borrow());
  return db->QueryInt(sql, parameters);
}

absl::Status Store::Write(Durability durability, const Body& stage, const Body& publish) {
  ASSIGN_OR_RETURN(const ConnectionPool::Loan db, writer_.Borrow());
  return db->Write(
      durability, [&] { return stage(*db); }, [&] { return publish(*db); });
}

absl::Status Store::Write(Durability durability, const Body& publish) {
  return Write(
      durability, [](SqlConnection&) { return absl::OkStatus(); }, publish);
}

absl::Status Store::WriteExclusively(const Body& body) {
  ASSIGN_OR_RETURN(const ConnectionPool::Loan db, writer_.Borrow());
  return db->InTransaction(SqlConnection::Access::kExclusive, [&] { return body(*db); });
}

absl::Status Store::CheckWritable() {
  return Write(Durability::kSynced, [token = NewToken()](SqlConnection& db) {
    for (const char* sql : kTouchEveryTable) RETURN_IF_ERROR(db.Post(sql));
    RETURN_IF_ERROR(db.Post("INSERT INTO blocks VALUES (?1, 0, ?2)", {token, AsBlob("")}));
    return db.Post("DELETE FROM blocks WHERE token = ?1", {token});
  });
}

}  // namespace calibrant
