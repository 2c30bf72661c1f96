#include "server/store/postgres_connection.h"

#include <endian.h>
#include <libpq-fe.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/store/schema.h"

namespace calibrant {
namespace {

// Text travels as bytea, which any database's encoding and collation leave alone.
constexpr Oid kBytea = 17;
constexpr Oid kBigint = 20;
constexpr int kBinary = 1;

// Posted statements hold their callbacks and their results until they are flushed.
constexpr size_t kMaxPosted = 1000;

constexpr const char* kSessionSettings = R"sql(
  -- A replica that hangs or vanishes must not keep its locks, nor others wait for them unawares.
  SET idle_in_transaction_session_timeout = '30s';
  SET tcp_keepalives_idle = 5;
  SET tcp_keepalives_interval = 5;
  SET tcp_keepalives_count = 3;
  SET tcp_user_timeout = 20000;
  SET lock_timeout = '45s';
  -- Every lookup has an index, and a plan that is made while a table is small is kept.
  SET enable_seqscan = off;
  SET jit = off;
  SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off')sql";

using Result = std::unique_ptr<PGresult, decltype(&PQclear)>;
using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

// Null for a URL that cannot be read. libpq's own message would quote it.
Options Parse(const std::string& url) {
  return {PQconninfoParse(url.c_str(), nullptr), PQconninfoFree};
}

std::string OptionOf(const Options& options, std::string_view keyword) {
  for (const PQconninfoOption* each = options.get(); each->keyword != nullptr; ++each) {
    if (each->keyword == keyword && each->val != nullptr) return each->val;
  }
  return "";
}

absl::Status ErrorOf(const PGresult* result, const PGconn* db) {
  const auto field = [&](int code) -> std::string_view {
    const char* text = PQresultErrorField(result, code);
    return text != nullptr ? text : "";
  };
  std::string message(field(PG_DIAG_MESSAGE_PRIMARY));
  if (message.empty()) message = PQerrorMessage(db);
  absl::RemoveExtraAsciiWhitespace(&message);
  std::ranges::replace(message, '\n', ' ');
  const std::string_view state = field(PG_DIAG_SQLSTATE);
  if (state == "40001" || state == "40P01") return Aborted("PostgreSQL: {}", message);
  if (state == "XX001" || state == "XX002") return DataLoss("PostgreSQL: {}", message);
  return Unavailable("PostgreSQL: {}", message);
}

class PostgresRow final : public SqlConnection::Row {
 public:
  PostgresRow(const PGresult* result, int row) : result_(result), row_(row) {}

  std::optional<int64_t> OptionalInt(int column) const override {
    if (PQgetisnull(result_, row_, column) != 0) return std::nullopt;
    uint64_t value = 0;
    for (const char byte : Bytes(column)) value = value << 8 | static_cast<uint8_t>(byte);
    return static_cast<int64_t>(value);  // Only 64-bit columns hold negative numbers.
  }

  std::string_view Bytes(int column) const override {
    return {PQgetvalue(result_, row_, column),
            static_cast<size_t>(PQgetlength(result_, row_, column))};
  }

 private:
  const PGresult* result_;
  int row_;
};

// A statement's parameters as libpq takes them. It points into the values that it was made from.
struct Parameters {
  explicit Parameters(std::span<const SqlConnection::Value> values) {
    numbers.reserve(values.size());
    for (const SqlConnection::Value& value : values)
      std::visit([&](const auto& each) { Add(each); }, value);
  }

  void Add(std::optional<int64_t> number) {
    const uint64_t& swapped = numbers.emplace_back(htobe64(number.value_or(0)));
    Add(kBigint, number ? &swapped : nullptr, sizeof(swapped));
  }
  void Add(std::string_view text) { Add(kBytea, text.empty() ? "" : text.data(), text.size()); }
  void Add(SqlConnection::Blob blob) {
    Add(std::string_view(reinterpret_cast<const char*>(blob.data()), blob.size()));
  }
  void Add(Oid type, const void* pointer, size_t size) {
    types.push_back(type);
    pointers.push_back(static_cast<const char*>(pointer));
    sizes.push_back(static_cast<int>(size));
    formats.push_back(kBinary);
  }

  std::vector<uint64_t> numbers;
  std::vector<Oid> types;
  std::vector<const char*> pointers;
  std::vector<int> sizes;
  std::vector<int> formats;
};

// Stays in libpq's pipeline mode, but for scripts.
class PostgresConnection final : public SqlConnection {
 public:
  explicit PostgresConnection(std::string url) : url_(std::move(url)) {}

  absl::StatusOr<std::unique_ptr<SqlConnection>> Another() const override {
    return std::make_unique<PostgresConnection>(url_);
  }

  bool shared() const override { return true; }

  absl::StatusOr<std::optional<int64_t>> FreeBytes() override { return std::nullopt; }

  absl::Status PostSpan(const char* sql, std::span<const Value> values, OnRow on_row) override {
    if (posted_.empty() && !in_transaction_) RETURN_IF_ERROR(ConnectIfBroken());
    if (db_ == nullptr) return Unavailable("PostgreSQL: the connection broke");
    const Parameters parameters(values);
    const int count = static_cast<int>(values.size());
    const auto [statement, is_new] = statements_.try_emplace(sql);
    if (is_new) {
      statement->second = std::to_string(statements_.size());
      const std::string text = absl::StrReplaceAll(sql, {{"?", "$"}});
      if (PQsendPrepare(db_.get(), statement->second.c_str(), text.c_str(), count,
                        parameters.types.data()) == 0) {
        return Break(nullptr);
      }
      posted_.emplace_back();
    }
    if (PQsendQueryPrepared(db_.get(), statement->second.c_str(), count, parameters.pointers.data(),
                            parameters.sizes.data(), parameters.formats.data(), kBinary) == 0) {
      return Break(nullptr);
    }
    posted_.push_back(std::move(on_row));
    return posted_.size() < kMaxPosted ? absl::OkStatus() : Flush();
  }

  absl::Status Flush() override {
    if (posted_.empty()) return absl::OkStatus();
    if (PQpipelineSync(db_.get()) == 0) return Break(nullptr);
    for (const OnRow& on_row : std::exchange(posted_, {})) {
      if (on_row) PQsetSingleRowMode(db_.get());  // A backup reads whole tables.
      while (const Result result = NextResult()) {
        const ExecStatusType status = PQresultStatus(result.get());
        if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_SINGLE_TUPLE)
          return Break(result.get());
        for (int row = 0; on_row && row < PQntuples(result.get()); ++row)
          on_row(PostgresRow(result.get(), row));
      }
    }
    const Result sync = NextResult();
    return PQresultStatus(sync.get()) == PGRES_PIPELINE_SYNC ? absl::OkStatus() : Break(sync.get());
  }

  absl::Status InTransaction(Access access, const std::function<absl::Status()>& body) override {
    RETURN_IF_ERROR(ConnectIfBroken());
    in_transaction_ = true;
    absl::Status status = Begin(access);
    if (status.ok()) status = body();
    if (status.ok()) status = Run("COMMIT");
    if (!status.ok() && db_ != nullptr) Run("ROLLBACK").IgnoreError();
    in_transaction_ = false;
    return status;
  }

  absl::Status PrepareTables() {
    return InTransaction(Access::kExclusive, [&] {
      ASSIGN_OR_RETURN(const int64_t found, QueryInt("SELECT count(to_regclass('calibrant'))"));
      if (found == 0) {
        return RunScript(fmt::format(
            "{} CREATE TABLE calibrant AS SELECT {}::BIGINT AS schema_version;"
            "ALTER TABLE summaries ALTER data SET STORAGE EXTERNAL;"  // They hardly compress.
            "ALTER TABLE kept_batches ALTER data SET STORAGE EXTERNAL",
            CreateTablesScript(
                {"BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "BYTEA", "BYTEA"}),
            kSchemaVersion));
      }
      ASSIGN_OR_RETURN(const int64_t version, QueryInt("SELECT schema_version FROM calibrant"));
      return CheckSchemaVersion(version);
    });
  }

 private:
  // The lock's number is "CLBR".
  absl::Status Begin(Access access) {
    if (access == Access::kRead) return Post("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    RETURN_IF_ERROR(Post("BEGIN ISOLATION LEVEL READ COMMITTED"));
    // Flushed, so that the statements after it are not even parsed until the lock is held.
    return Run(access == Access::kWrite ? "SELECT pg_advisory_xact_lock_shared(1129071186)"
                                        : "SELECT pg_advisory_xact_lock(1129071186)");
  }

  absl::Status ConnectIfBroken() {
    // A server that has stopped has left a last message, and then the end of the stream.
    if (db_ != nullptr && PQconsumeInput(db_.get()) != 0 && PQconsumeInput(db_.get()) != 0)
      return absl::OkStatus();
    // The URL comes last, so that it can overrule the others.
    const std::array<const char*, 9> keywords = {
        "application_name", "connect_timeout",     "target_session_attrs", "tcp_user_timeout",
        "keepalives_idle",  "keepalives_interval", "keepalives_count",     "dbname"};
    const std::array<const char*, 9> values = {"calibrant", "5", "read-write", "20000",
                                               "5",         "5", "3",          url_.c_str()};
    statements_.clear();
    db_.reset(PQconnectdbParams(keywords.data(), values.data(), /*expand_dbname=*/1));
    if (PQstatus(db_.get()) != CONNECTION_OK) return Break(nullptr);
    PQsetNoticeProcessor(
        db_.get(), [](void*, const char*) {}, nullptr);
    return RunScript(kSessionSettings);
  }

  absl::Status RunScript(const std::string& sql) {
    PQexitPipelineMode(db_.get());
    const Result result(PQexec(db_.get(), sql.c_str()), PQclear);
    const ExecStatusType status = PQresultStatus(result.get());
    const bool done = status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
    return done && PQenterPipelineMode(db_.get()) != 0 ? absl::OkStatus() : Break(result.get());
  }

  Result NextResult() { return {PQgetResult(db_.get()), PQclear}; }

  // No statement fails in the ordinary course, so any error ends the connection. That rolls back,
  // and leaves no pipeline half read.
  absl::Status Break(const PGresult* result) {
    absl::Status status = ErrorOf(result, db_.get());
    db_.reset();
    posted_.clear();
    return status;
  }

  const std::string url_;
  std::unique_ptr<PGconn, decltype(&PQfinish)> db_ = {nullptr, PQfinish};
  std::map<const char*, std::string> statements_;  // Their names on this connection.
  std::vector<OnRow> posted_;
  bool in_transaction_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SqlConnection>> OpenPostgresStore(const std::string& url) {
  if (DescribePostgresUrl(url).empty()) {
    return InvalidArgument(
        "the URL cannot be read; in a password, write @ as %40, / as %2F and % as %25");
  }
  auto connection = std::make_unique<PostgresConnection>(url);
  RETURN_IF_ERROR(connection->PrepareTables());
  return connection;
}

std::string DescribePostgresUrl(const std::string& url) {
  const Options options = Parse(url);
  if (options == nullptr) return "";
  const std::string port = OptionOf(options, "port");
  std::string text = fmt::format("postgresql://{}{}{}/{}", OptionOf(options, "host"),
                                 port.empty() ? "" : ":", port, OptionOf(options, "dbname"));
  // A password with a bare @ or / spills into the parts after it.
  return text.find('@') == std::string::npos ? text : "";
}

}  // namespace calibrant
