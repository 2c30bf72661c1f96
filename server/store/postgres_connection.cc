#include "server/store/postgres_connection.h"

#include <libpq-fe.h>

#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "server/store/postgres_session.h"

namespace calibrant {
namespace {

constexpr const char* kSessionSettings = R"sql(
  -- A replica that hangs or vanishes must not keep its transaction open for ever.
  SET idle_in_transaction_session_timeout = '30s';
  SET tcp_keepalives_idle = 5;
  SET tcp_keepalives_interval = 5;
  SET tcp_keepalives_count = 3;
  SET tcp_user_timeout = 20000;
  SET lock_timeout = {};
  -- Every lookup has an index, and a plan that is made while a table is small is kept.
  SET enable_seqscan = off;
  SET enable_hashjoin = off;
  SET enable_mergejoin = off;
  SET join_collapse_limit = 1;
  SET plan_cache_mode = force_generic_plan;
  SET jit = off;
  SET client_min_messages = warning;
  SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off')sql";

// Writers take turns at this lock, whose number is "CLBR". Servers of schema 1 share it to commit.
constexpr const char* kTakeTurn = "SELECT pg_advisory_xact_lock(1129071186)";

// One statement of a migration or a backup may run through a whole table.
constexpr std::chrono::hours kLongStatementTimeout(1);

using UrlOptions = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

std::string OptionOf(const UrlOptions& options, std::string_view keyword) {
  for (const PQconninfoOption* each = options.get(); each->keyword != nullptr; ++each) {
    if (each->keyword == keyword && each->val != nullptr) return each->val;
  }
  return "";
}

// The statements that a write runs in its turn, as one message.
//
// The database answers each statement of a message, and stops if the answers fill the socket of a
// frozen replica. So statements without a result go in bundles, which have one short answer each.
class Script {
 public:
  // `statement` has no dollar sign.
  void Add(const std::string& statement, SqlConnection::OnRow on_row) {
    if (on_row || bundle_.size() >= kBundleBytes) EndBundle();
    (on_row ? text_ : bundle_) += statement;
    if (on_row) on_rows_.push_back(std::move(on_row));
  }

  absl::Status Commit(PostgresSession& session) && {
    EndBundle();
    return session.RunScript(text_ += "COMMIT", on_rows_);
  }

 private:
  static constexpr size_t kBundleBytes = 32 << 10;  // An error quotes its whole bundle.

  void EndBundle() {
    if (bundle_.empty()) return;
    text_ += fmt::format("DO $do$BEGIN EXECUTE $sql${}$sql$; END$do$;", std::exchange(bundle_, {}));
    on_rows_.emplace_back();
  }

  std::string text_;
  std::string bundle_;
  std::vector<SqlConnection::OnRow> on_rows_;
};

class PostgresConnection final : public SqlConnection {
 public:
  PostgresConnection(std::string url, std::chrono::milliseconds timeout)
      : url_(std::move(url)), timeout_(timeout) {}

  absl::StatusOr<std::unique_ptr<SqlConnection>> Another() const override {
    return std::make_unique<PostgresConnection>(url_, timeout_);
  }

  bool shared() const override { return true; }

  absl::StatusOr<std::optional<int64_t>> FreeBytes() override { return std::nullopt; }

  absl::Status PostSpan(const char* sql, std::span<const Value> values, OnRow on_row) override {
    RETURN_IF_ERROR(Connect());
    if (!script_) return Checked(session_->Post(sql, values, std::move(on_row)));
    const absl::StatusOr<std::string> statement = session_->Spell(sql, values);
    if (!statement.ok()) return Checked(statement.status());
    script_->Add(*statement, std::move(on_row));
    return absl::OkStatus();
  }

  absl::Status Flush() override {
    return session_ != nullptr ? Checked(session_->Flush()) : absl::OkStatus();
  }

  absl::Status Write(Durability durability, const Body& stage, const Body& publish) override {
    return Transact("BEGIN ISOLATION LEVEL READ COMMITTED", [&] {
      if (durability == Durability::kUnsynced)
        RETURN_IF_ERROR(Post("SET LOCAL synchronous_commit = off"));
      RETURN_IF_ERROR(stage());
      RETURN_IF_ERROR(Flush());
      script_.emplace();
      const absl::Cleanup end_script = [&] { script_.reset(); };
      RETURN_IF_ERROR(Post(kTakeTurn));
      RETURN_IF_ERROR(publish());
      const absl::Status status = std::move(*script_).Commit(*session_);
      return absl::IsAborted(status) ? status : Checked(status);
    });
  }

  absl::Status InTransaction(Access access, const Body& body) override {
    const bool reads = access == Access::kRead;
    return Transact(reads ? "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
                          : "BEGIN ISOLATION LEVEL READ COMMITTED",
                    [&] {
                      session_->set_timeout(kLongStatementTimeout);
                      // A replica waits for as long as another takes to migrate.
                      RETURN_IF_ERROR(Post("SET LOCAL lock_timeout = 0"));
                      if (!reads) RETURN_IF_ERROR(Run(kTakeTurn));
                      RETURN_IF_ERROR(body());
                      return Run("COMMIT");
                    });
  }

  ColumnTypes column_types() const override {
    // Summaries hardly compress.
    return {"BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "BYTEA", "BYTEA",
            "SET STORAGE EXTERNAL"};
  }

  absl::Status RunScript(const std::string& sql) override {
    RETURN_IF_ERROR(Connect());
    return Checked(session_->RunScript(sql));
  }

  absl::StatusOr<int64_t> SchemaVersion() override {
    // Not to_regclass, whose cache may not know of a table that another replica has just made.
    ASSIGN_OR_RETURN(
        const int64_t found,
        QueryInt("SELECT count(*) FROM pg_tables "
                 "WHERE tablename = 'calibrant' AND schemaname = ANY(current_schemas(false))"));
    return found == 0 ? 0 : QueryInt("SELECT schema_version FROM calibrant");
  }

  absl::Status SetSchemaVersion(int64_t version) override {
    return RunScript(fmt::format(
        version == 1 ? fmt::runtime("CREATE TABLE calibrant AS SELECT {}::BIGINT AS schema_version")
                     : fmt::runtime("UPDATE calibrant SET schema_version = {}"),
        version));
  }

 private:
  // Inside a transaction a broken session stays broken, or later statements would run outside it.
  absl::Status Connect() {
    if (session_ != nullptr && (in_transaction_ || !session_->HasEnded())) return absl::OkStatus();
    if (in_transaction_) return Unavailable("PostgreSQL: the connection broke");
    session_.reset();
    ASSIGN_OR_RETURN(session_, PostgresSession::Open(url_, timeout_));
    // Longer than our own deadline, whose error says more. It ends a session that we have left.
    const int64_t lock_milliseconds = std::min<int64_t>(2 * timeout_.count(), 1 << 30);
    return Checked(
        session_->RunScript(fmt::format(fmt::runtime(kSessionSettings), lock_milliseconds)));
  }

  // `body` commits.
  absl::Status Transact(const char* begin, const Body& body) {
    RETURN_IF_ERROR(Post(begin));
    in_transaction_ = true;
    absl::Status status = body();
    if (!status.ok() && session_ != nullptr) RunScript("ROLLBACK").IgnoreError();
    if (session_ != nullptr) session_->set_timeout(timeout_);
    in_transaction_ = false;
    return status;
  }

  // An error ends the session. That rolls back, and leaves no pipeline half read.
  absl::Status Checked(absl::Status status) {
    if (!status.ok()) session_.reset();
    return status;
  }

  const std::string url_;
  const std::chrono::milliseconds timeout_;
  std::unique_ptr<PostgresSession> session_;
  std::optional<Script> script_;  // While a write's statements are gathered into one message.
  bool in_transaction_ = false;
};

// A pooler in transaction mode gives a client whichever session is free, and so loses its prepared
// statements and settings. It shows when two clients meet one session, or one client meets two.
absl::Status CheckOwnSessions(const std::string& url, std::chrono::milliseconds timeout) {
  ASSIGN_OR_RETURN(const auto first, PostgresSession::Open(url, timeout));
  ASSIGN_OR_RETURN(const auto second, PostgresSession::Open(url, timeout));
  std::vector<int64_t> processes;
  const std::array<SqlConnection::OnRow, 1> note = {
      [&](const SqlConnection::Row& row) { processes.push_back(row.Int(0)); }};
  RETURN_IF_ERROR(first->RunScript("SELECT pg_backend_pid()", note));
  RETURN_IF_ERROR(second->RunScript("SELECT pg_backend_pid()", note));
  RETURN_IF_ERROR(first->RunScript("SELECT pg_backend_pid()", note));
  if (processes[0] != processes[1] && processes[0] == processes[2]) return absl::OkStatus();
  return InvalidArgument(
      "it is behind a pooler in transaction mode; connect directly, or set the pooler to session "
      "mode");
}

}  // namespace

absl::StatusOr<std::unique_ptr<SqlConnection>> ConnectToPostgres(
    const std::string& url, std::chrono::milliseconds timeout) {
  if (DescribePostgresUrl(url).empty()) {
    return InvalidArgument(
        "the URL cannot be read; in a password, write @ as %40, / as %2F and % as %25");
  }
  RETURN_IF_ERROR(CheckOwnSessions(url, timeout));
  return std::make_unique<PostgresConnection>(url, timeout);
}

std::string DescribePostgresUrl(const std::string& url) {
  // libpq's own message for a URL that it cannot read would quote it.
  const UrlOptions options = {PQconninfoParse(url.c_str(), nullptr), PQconninfoFree};
  if (options == nullptr) return "";
  const std::string port = OptionOf(options, "port");
  std::string text = fmt::format("postgresql://{}{}{}/{}", OptionOf(options, "host"),
                                 port.empty() ? "" : ":", port, OptionOf(options, "dbname"));
  // A password with a bare @ or / spills into the parts after it.
  return text.find('@') == std::string::npos ? text : "";
}

}  // namespace calibrant
