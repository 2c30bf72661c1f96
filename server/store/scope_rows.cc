#include "server/store/scope_rows.h"

#include <algorithm>
#include <utility>

#include "server/state/record.h"
#include "server/store/sweep_rows.h"
#include "server/store/tensor_rows.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

constexpr int kEntriesToStage = 128;

absl::Status BeginReplacing(SqlConnection& db) {
  return db.Post("UPDATE clock SET number = number + 1, replaced = number + 1");
}

absl::Status EraseScope(SqlConnection& db, std::string_view prefix) {
  const KeyRange keys = KeyRange::Under(prefix);
  for (const int64_t kind : {kTensorEntry, kMergeKeyEntry})
    RETURN_IF_ERROR(EraseEntries(db, kind, keys));
  RETURN_IF_ERROR(
      db.Post("DELETE FROM snapshots WHERE prefix >= ?1 AND prefix < ?2", {keys.low, keys.high}));
  return db.Post("DELETE FROM sources WHERE top_prefix = ?1", {prefix});
}

absl::StatusOr<bool> HasSnapshotsOrMergeKeys(Store& store, const KeyRange& keys) {
  ASSIGN_OR_RETURN(
      const int64_t found,
      store.ReadInt(
          "SELECT 1 WHERE EXISTS (SELECT 1 FROM snapshots WHERE prefix >= ?1 AND prefix < "
          "?2) OR EXISTS (SELECT 1 FROM lifetimes "
          "WHERE kind = 1 AND key >= ?1 AND key < ?2 AND born <= ?3 AND died > ?3)",
          {keys.low, keys.high, kCurrent}));
  return found != 0;
}

// The scopes among `keys` that have had no write since `time`.
absl::StatusOr<std::vector<std::string>> IdleScopesIn(Store& store, const KeyRange& keys,
                                                      Time time) {
  std::vector<std::string> idle;
  RETURN_IF_ERROR(store.Read(
      "SELECT e.top_prefix FROM lifetimes AS e CROSS JOIN pieces AS p "
      "WHERE e.kind = 0 AND e.key >= ?1 AND e.key < ?2 AND e.top_prefix != '' AND e.born <= ?3 "
      "  AND e.died > ?3 AND p.tensor_id = e.id AND p.retired > ?3 "
      "GROUP BY e.top_prefix HAVING max(p.time) < ?4",
      {keys.low, keys.high, kCurrent, Seconds(time)},
      [&](const Row& row) { idle.push_back(row.Text(0)); }));
  return idle;
}

}  // namespace

absl::StatusOr<int64_t> DeleteTensors(Store& store, std::string_view key, std::string_view prefix) {
  ASSIGN_OR_RETURN(const int64_t named, CountTensors(store, kCurrent, KeyRange::Only(key)));
  int64_t inside = 0;
  bool has_scope = false;
  if (!prefix.empty()) {
    ASSIGN_OR_RETURN(inside, CountTensors(store, kCurrent, KeyRange::Under(prefix)));
    ASSIGN_OR_RETURN(has_scope,
                     inside > 0 ? true : HasSnapshotsOrMergeKeys(store, KeyRange::Under(prefix)));
  }
  if (named == 0 && !has_scope) return NoSuchName();
  RETURN_IF_ERROR(store.Write(Store::Durability::kSynced, [&](SqlConnection& db) {
    RETURN_IF_ERROR(BeginReplacing(db));
    if (named > 0) RETURN_IF_ERROR(EraseEntries(db, kTensorEntry, KeyRange::Only(key)));
    return has_scope ? EraseScope(db, prefix) : absl::OkStatus();
  }));
  return named + inside;
}

absl::StatusOr<std::vector<std::string>> ListIdleScopes(Store& store, Time time) {
  return IdleScopesIn(store, KeyRange::Under(""), time);
}

absl::StatusOr<bool> DeleteScopeIfIdle(Store& store, std::string_view prefix, Time time) {
  const KeyRange keys = KeyRange::Under(prefix);
  ASSIGN_OR_RETURN(const StoreClock checked, ReadClock(store));
  ASSIGN_OR_RETURN(const std::vector<std::string> idle, IdleScopesIn(store, keys, time));
  if (idle.empty()) return false;
  const absl::Status status = store.Write(Store::Durability::kSynced, [&](SqlConnection& db) {
    RETURN_IF_ERROR(
        db.Post("INSERT INTO conflicts SELECT 1 FROM clock WHERE replaced > ?1 OR EXISTS "
                "(SELECT 1 FROM pieces AS p CROSS JOIN entries AS e "
                " WHERE p.number > ?1 AND e.id = p.tensor_id AND e.top_prefix = ?2)",
                {checked.number, prefix}));
    RETURN_IF_ERROR(BeginReplacing(db));
    return EraseScope(db, prefix);
  });
  if (absl::IsAborted(status)) return false;
  RETURN_IF_ERROR(status);
  return true;
}

Restoration::Restoration(Store& store, int64_t snapshot, std::string_view prefix,
                         std::function<Time()> clock)
    : store_(store),
      snapshot_(snapshot),
      keys_(KeyRange::Under(prefix)),
      clock_(std::move(clock)) {}

// If this fails too, the sweeper gives the rows up once they have lain still for a while.
Restoration::~Restoration() {
  if (is_published_) return;
  store_
      .Write(Store::Durability::kUnsynced,
             [&](SqlConnection& db) {
               return db.Post(
                   "UPDATE sweeps SET number = 0 WHERE id IN (?1, ?2) AND number IS NULL",
                   {sweep_ids_[0], sweep_ids_[1]});
             })
      .IgnoreError();
}

absl::StatusOr<int64_t> Restoration::Stage(const std::function<absl::Status()>& pause) {
  RETURN_IF_ERROR(store_.Write(Store::Durability::kUnsynced, [&](SqlConnection& db) {
    for (const int64_t kind : {kTensorEntry, kMergeKeyEntry}) {
      RETURN_IF_ERROR(db.Post("INSERT INTO sweeps VALUES (?1, ?2, ?3, ?4, NULL, 0, ?5)",
                              {sweep_ids_[kind], kind, keys_.low, keys_.high, Seconds(clock_())}));
    }
    return absl::OkStatus();
  }));
  for (const int64_t kind : {kTensorEntry, kMergeKeyEntry}) {
    std::string after;
    do {
      RETURN_IF_ERROR(pause());
      ASSIGN_OR_RETURN(after, StageAfter(kind, after));
    } while (!after.empty());
  }
  if (staged_[kTensorEntry] == 0) return NotFound("the snapshot holds none of its tensors");
  return staged_[kTensorEntry];
}

absl::StatusOr<std::string> Restoration::StageAfter(int64_t kind, const std::string& after) {
  std::vector<std::pair<int64_t, std::string>> entries;
  RETURN_IF_ERROR(store_.Read(
      "SELECT id, key FROM lifetimes WHERE kind = ?1 AND key >= ?2 AND key != ?3 AND key < ?4 "
      "AND born <= ?5 AND died > ?5 ORDER BY key LIMIT ?6",
      {kind, std::max(keys_.low, after), after, keys_.high, snapshot_, kEntriesToStage},
      [&](const Row& row) { entries.emplace_back(row.Int(0), row.Text(1)); }));
  if (entries.empty()) return "";

  const int64_t now = Seconds(clock_());
  RETURN_IF_ERROR(store_.Write(Store::Durability::kUnsynced, [&](SqlConnection& db) {
    RETURN_IF_ERROR(RequireIntact(db, kind));
    for (const auto& [source, key] : entries) {
      const int64_t id = NewToken();
      RETURN_IF_ERROR(db.Post("INSERT INTO entries VALUES (?1, ?2, ?3, ?4, NULL, ?5, 0, ?6)",
                              {id, kind, key, TopPrefixOf(key), kForever, sweep_ids_[kind]}));
      if (kind != kTensorEntry) continue;
      RETURN_IF_ERROR(db.Post(
          "INSERT INTO pieces SELECT ?1, ?2, number, token, kind, block_count, bytes, ?3, head "
          "FROM pieces WHERE tensor_id = ?4 AND number <= ?5 AND retired > ?5 AND kind != ?6",
          {id, kForever, now, source, snapshot_, static_cast<int64_t>(PieceKind::kUnfinished)}));
    }
    RETURN_IF_ERROR(db.Post("UPDATE sweeps SET staged = staged + ?2 WHERE id = ?1",
                            {sweep_ids_[kind], std::ssize(entries)}));
    return db.Post("UPDATE sweeps SET time = ?3 WHERE id IN (?1, ?2)",
                   {sweep_ids_[0], sweep_ids_[1], now});
  }));
  staged_[kind] += std::ssize(entries);
  return entries.back().second;
}

absl::Status Restoration::Publish() {
  RETURN_IF_ERROR(store_.Write(Store::Durability::kSynced, [&](SqlConnection& db) {
    for (const int64_t kind : {kTensorEntry, kMergeKeyEntry})
      RETURN_IF_ERROR(RequireIntact(db, kind));
    RETURN_IF_ERROR(BeginReplacing(db));
    return db.Post("UPDATE sweeps SET number = (SELECT number FROM clock) WHERE id IN (?1, ?2)",
                   {sweep_ids_[0], sweep_ids_[1]});
  }));
  is_published_ = true;
  return absl::OkStatus();
}

// The snapshot is still there, the staging has not been given up, and a crash of the database has
// taken none of it.
absl::Status Restoration::RequireIntact(SqlConnection& db, int64_t kind) const {
  return db.Post(
      "INSERT INTO conflicts SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM snapshots WHERE id = ?1) "
      "OR NOT EXISTS (SELECT 1 FROM sweeps WHERE id = ?2 AND number IS NULL AND staged = ?3)",
      {snapshot_, sweep_ids_[kind], staged_[kind]});
}

}  // namespace calibrant
