#include "server/store/postgres_session.h"

#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"

namespace calibrant {
namespace {

// Text travels as bytea, which any database's encoding and collation leave alone.
constexpr Oid kBytea = 17;
constexpr Oid kBigint = 20;
constexpr int kBinary = 1;

// Posted statements hold their callbacks and their results until they are flushed.
constexpr size_t kMaxPosted = 1000;

// libpq would otherwise buffer all that the socket does not take at once.
constexpr int kLargeValueBytes = 64 << 10;

std::string_view FieldOf(const PGresult* result, int code) {
  const char* text = PQresultErrorField(result, code);
  return text != nullptr ? text : "";
}

absl::StatusCode CodeOf(std::string_view state) {
  using enum absl::StatusCode;
  if (state.starts_with("23") || state.starts_with("40")) return kAborted;
  if (state == "XX001" || state == "XX002") return kDataLoss;
  // A missing feature, table, statement, schema or right, and a value that is too large.
  const bool is_permanent =
      std::ranges::any_of(std::array{"0A", "22", "26", "3F", "42", "54"},
                          [&](const char* kind) { return state.starts_with(kind); });
  return is_permanent ? kInternal : kUnavailable;
}

bool Succeeded(const PGresult* result) {
  const ExecStatusType status = PQresultStatus(result);
  return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK || status == PGRES_SINGLE_TUPLE;
}

class PostgresRow final : public SqlConnection::Row {
 public:
  PostgresRow(const PGresult* result, int row) : result_(result), row_(row) {}

  std::optional<int64_t> OptionalInt(int column) const override {
    if (PQgetisnull(result_, row_, column) != 0) return std::nullopt;
    const std::string_view bytes = Bytes(column);
    if (int64_t parsed = 0; PQfformat(result_, column) != kBinary) {
      std::from_chars(bytes.data(), bytes.data() + bytes.size(), parsed);
      return parsed;
    }
    uint64_t value = 0;
    for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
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

void Deliver(const PGresult* result, const SqlConnection::OnRow& on_row) {
  for (int row = 0; on_row && row < PQntuples(result); ++row) on_row(PostgresRow(result, row));
}

const std::optional<int64_t>* AsNumber(const SqlConnection::Value& value) {
  return std::get_if<std::optional<int64_t>>(&value);
}

// Of text or a blob. libpq reads a null pointer as NULL, and an empty view may have one.
std::string_view BytesIn(const SqlConnection::Value& value) {
  const auto* text = std::get_if<std::string_view>(&value);
  const auto blob = text != nullptr ? AsBlob(*text) : std::get<SqlConnection::Blob>(value);
  return {blob.empty() ? "" : reinterpret_cast<const char*>(blob.data()), blob.size()};
}

// A statement's parameters as libpq takes them. It points into the values that it was made from.
struct Parameters {
  explicit Parameters(PostgresSession::Values values) : formats(values.size(), kBinary) {
    numbers.reserve(values.size());
    for (const SqlConnection::Value& value : values) {
      if (const auto* number = AsNumber(value)) {
        const uint64_t& swapped = numbers.emplace_back(htobe64(number->value_or(0)));
        pointers.push_back(*number ? reinterpret_cast<const char*>(&swapped) : nullptr);
        sizes.push_back(sizeof(swapped));
      } else {
        pointers.push_back(BytesIn(value).data());
        sizes.push_back(static_cast<int>(BytesIn(value).size()));
      }
    }
  }

  std::vector<uint64_t> numbers;
  std::vector<const char*> pointers;
  std::vector<int> sizes;
  std::vector<int> formats;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PostgresSession>> PostgresSession::Open(
    const std::string& url, std::chrono::milliseconds timeout) {
  // The URL comes last, so that it can overrule the others.
  const std::array<const char*, 9> keywords = {
      "application_name", "connect_timeout",     "target_session_attrs", "tcp_user_timeout",
      "keepalives_idle",  "keepalives_interval", "keepalives_count",     "dbname"};
  const std::array<const char*, 9> values = {"calibrant", "5", "read-write", "20000",
                                             "5",         "5", "3",          url.c_str()};
  std::unique_ptr<PostgresSession> session(new PostgresSession(
      PQconnectdbParams(keywords.data(), values.data(), /*expand_dbname=*/1), timeout));
  if (PQstatus(session->db_) != CONNECTION_OK || PQsetnonblocking(session->db_, 1) != 0 ||
      PQenterPipelineMode(session->db_) == 0) {
    return session->ErrorOf(nullptr);
  }
  return session;
}

PostgresSession::PostgresSession(PGconn* db, std::chrono::milliseconds timeout)
    : db_(db), timeout_(timeout) {
  // A commit whose wait for the standby is cancelled succeeds, with only a warning. Its text may
  // be translated, so it is known by the function that gives it.
  const auto on_notice = [](void* self, const PGresult* notice) {
    if (FieldOf(notice, PG_DIAG_SOURCE_FUNCTION) != "SyncRepWaitForLSN") return;
    static_cast<PostgresSession*>(self)->unreplicated_ =
        Unavailable("PostgreSQL: {}. {}", FieldOf(notice, PG_DIAG_MESSAGE_PRIMARY),
                    FieldOf(notice, PG_DIAG_MESSAGE_DETAIL));
  };
  PQsetNoticeReceiver(db_, on_notice, this);
}

PostgresSession::~PostgresSession() { PQfinish(db_); }

// A database that has stopped has left a last message, and then the end of the stream.
bool PostgresSession::HasEnded() {
  return posted_.empty() && (PQconsumeInput(db_) == 0 || PQconsumeInput(db_) == 0);
}

absl::Status PostgresSession::Post(const char* sql, Values values, OnRow on_row) {
  ASSIGN_OR_RETURN(const char* name, Prepare(sql, values));
  const Parameters parameters(values);
  if (PQsendQueryPrepared(db_, name, static_cast<int>(values.size()), parameters.pointers.data(),
                          parameters.sizes.data(), parameters.formats.data(), kBinary) == 0) {
    return ErrorOf(nullptr);
  }
  posted_.push_back(std::move(on_row));
  if (posted_.size() >= kMaxPosted) return Flush();
  const bool is_large =
      std::ranges::any_of(parameters.sizes, [](int size) { return size >= kLargeValueBytes; });
  return is_large ? Await(/*result=*/false) : absl::OkStatus();
}

absl::Status PostgresSession::Flush() {
  if (posted_.empty()) return absl::OkStatus();
  if (PQpipelineSync(db_) == 0) return ErrorOf(nullptr);
  for (const OnRow& on_row : std::exchange(posted_, {})) {
    if (on_row) PQsetSingleRowMode(db_);  // A backup reads whole tables.
    while (true) {
      ASSIGN_OR_RETURN(const Result result, NextResult());
      if (result == nullptr) break;
      if (!Succeeded(result.get())) return ErrorOf(result.get());
      Deliver(result.get(), on_row);
    }
  }
  ASSIGN_OR_RETURN(const Result sync, NextResult());
  return PQresultStatus(sync.get()) == PGRES_PIPELINE_SYNC ? unreplicated_ : ErrorOf(sync.get());
}

absl::StatusOr<std::string> PostgresSession::Spell(const char* sql, Values values) {
  ASSIGN_OR_RETURN(const char* name, Prepare(sql, values));
  std::string text = fmt::format("EXECUTE {}", name);
  for (size_t i = 0; i < values.size(); ++i) {
    text += i == 0 ? '(' : ',';
    if (const auto* number = AsNumber(values[i])) {
      text += *number ? std::to_string(**number) : "NULL";
    } else {
      const std::string_view bytes = BytesIn(values[i]);
      text += fmt::format(R"(E'\\x{}')", absl::BytesToHexString({bytes.data(), bytes.size()}));
    }
  }
  return text + (values.empty() ? ";" : ");");
}

absl::Status PostgresSession::RunScript(const std::string& sql, std::span<const OnRow> on_rows) {
  RETURN_IF_ERROR(Flush());
  if (PQexitPipelineMode(db_) == 0 || PQsendQuery(db_, sql.c_str()) == 0) return ErrorOf(nullptr);
  absl::Status status;
  for (size_t i = 0;; ++i) {
    const absl::StatusOr<Result> result = NextResult();
    if (!result.ok()) return status.ok() || absl::IsAborted(status) ? result.status() : status;
    if (*result == nullptr) break;
    if (!Succeeded(result->get())) status.Update(ErrorOf(result->get()));
    if (i < on_rows.size()) Deliver(result->get(), on_rows[i]);
  }
  if (PQenterPipelineMode(db_) == 0) status.Update(ErrorOf(nullptr));
  return status.ok() ? unreplicated_ : status;
}

absl::StatusOr<const char*> PostgresSession::Prepare(const char* sql, Values values) {
  const auto [statement, is_new] = statements_.try_emplace(sql);
  if (!is_new) return statement->second.c_str();
  statement->second = fmt::format("s{}", statements_.size());
  std::vector<Oid> types;
  for (const auto& value : values) types.push_back(AsNumber(value) != nullptr ? kBigint : kBytea);
  if (PQsendPrepare(db_, statement->second.c_str(), absl::StrReplaceAll(sql, {{"?", "$"}}).c_str(),
                    static_cast<int>(types.size()), types.data()) == 0) {
    return ErrorOf(nullptr);
  }
  posted_.emplace_back();
  return statement->second.c_str();
}

absl::Status PostgresSession::Await(bool result) {
  while (true) {
    const int unsent = PQflush(db_);
    if (unsent < 0) return ErrorOf(nullptr);
    if (result ? PQisBusy(db_) == 0 : unsent == 0) return absl::OkStatus();
    pollfd socket = {PQsocket(db_), static_cast<int16_t>(unsent > 0 ? POLLIN | POLLOUT : POLLIN)};
    const auto milliseconds = std::min<int64_t>(timeout_.count(), std::numeric_limits<int>::max());
    if (poll(&socket, 1, static_cast<int>(milliseconds)) == 0) {
      return Unavailable(
          "PostgreSQL has not answered within --store-timeout; is it overloaded, or waiting for a "
          "synchronous standby?");
    }
    if (PQconsumeInput(db_) == 0) return ErrorOf(nullptr);
  }
}

absl::StatusOr<PostgresSession::Result> PostgresSession::NextResult() {
  RETURN_IF_ERROR(Await(/*result=*/true));
  return Result(PQgetResult(db_), PQclear);
}

absl::Status PostgresSession::ErrorOf(const PGresult* result) const {
  std::string message(FieldOf(result, PG_DIAG_MESSAGE_PRIMARY));
  if (message.empty()) message = PQerrorMessage(db_);
  absl::RemoveExtraAsciiWhitespace(&message);
  std::ranges::replace(message, '\n', ' ');
  return {CodeOf(FieldOf(result, PG_DIAG_SQLSTATE)), "PostgreSQL: " + message};
}

}  // namespace calibrant
