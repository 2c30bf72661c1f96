// The store's changes to whole scopes: deletes, snapshots and restores.
#include "server/store/store.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

// Deletes the current names and merge keys under `prefix`, and counts each.
absl::StatusOr<std::pair<int64_t, int64_t>> Clear(SqlConnection& db, std::string_view prefix) {
  const std::string end = EndOf(prefix);
  ASSIGN_OR_RETURN(
      const int64_t names,
      db.CountRows(
          "DELETE FROM tensors WHERE snapshot_id = 0 AND key >= ?1 AND key < ?2 RETURNING 1",
          {prefix, end}));
  ASSIGN_OR_RETURN(const int64_t keys,
                   db.CountRows("DELETE FROM merge_keys WHERE snapshot_id = 0 AND prefix >= ?1 AND "
                                "prefix < ?2 RETURNING 1",
                                {prefix, end}));
  return std::pair(names, keys);
}

// `sql` deletes snapshots and returns their ids. This deletes their contents, and counts them.
absl::StatusOr<int64_t> DeleteSnapshots(SqlConnection& db, const char* sql,
                                        SqlConnection::Values parameters) {
  std::vector<int64_t> ids;
  RETURN_IF_ERROR(db.Run(sql, parameters, [&](const Row& row) { ids.push_back(row.Int(0)); }));
  for (const int64_t id : ids) {
    RETURN_IF_ERROR(db.Post("DELETE FROM tensors WHERE snapshot_id = ?1", {id}));
    RETURN_IF_ERROR(db.Post("DELETE FROM merge_keys WHERE snapshot_id = ?1", {id}));
  }
  return std::ssize(ids);
}

// Counts the names. None if there was nothing at all.
absl::StatusOr<std::optional<int64_t>> DeleteScope(SqlConnection& db, std::string_view prefix) {
  ASSIGN_OR_RETURN(const auto cleared, Clear(db, prefix));
  ASSIGN_OR_RETURN(
      const int64_t snapshots,
      DeleteSnapshots(db, "DELETE FROM snapshots WHERE prefix >= ?1 AND prefix < ?2 RETURNING id",
                      {prefix, EndOf(prefix)}));
  RETURN_IF_ERROR(db.Post("DELETE FROM sources WHERE top_prefix = ?1", {prefix}));
  if (cleared.first + cleared.second + snapshots == 0) return std::nullopt;
  return cleared.first;
}

// Copies the names and merge keys under `prefix` between snapshots, and counts the names.
absl::StatusOr<int64_t> CopyNames(SqlConnection& db, int64_t from, int64_t to,
                                  std::string_view prefix, Time now) {
  const std::string end = EndOf(prefix);
  ASSIGN_OR_RETURN(
      const int64_t count,
      db.CountRows("INSERT INTO tensors (snapshot_id, key, name, top_prefix, settings, "
                   "channel_count, last_step, late_count, version, write_time) "
                   "SELECT ?2, key, name, top_prefix, settings, channel_count, last_step, "
                   "late_count, version, ?5 "
                   "FROM tensors WHERE snapshot_id = ?1 AND key >= ?3 AND key < ?4 RETURNING 1",
                   {from, to, prefix, end, Seconds(now)}));
  // A subquery and not a join, which could be planned by the statistics of before the copy.
#define COPY_OF_SOURCE "(SELECT id FROM tensors WHERE snapshot_id = ?2 AND key = source.key)"
#define OF_EACH_SOURCE                         \
  " JOIN tensors AS source ON id = tensor_id " \
  "WHERE snapshot_id = ?1 AND key >= ?3 AND key < ?4"
  for (const char* sql :
       {"INSERT INTO summaries SELECT " COPY_OF_SOURCE ", step, data FROM summaries" OF_EACH_SOURCE,
        "INSERT INTO kept_batches SELECT " COPY_OF_SOURCE
        ", head, data FROM kept_batches" OF_EACH_SOURCE,
        "INSERT INTO merge_keys SELECT ?2, prefix, key FROM merge_keys "
        "WHERE snapshot_id = ?1 AND prefix >= ?3 AND prefix < ?4"}) {
    RETURN_IF_ERROR(db.Post(sql, {from, to, prefix, end}));
  }
#undef COPY_OF_SOURCE
#undef OF_EACH_SOURCE
  return count;
}

}  // namespace

absl::StatusOr<int64_t> Store::Delete(std::string_view key, std::string_view prefix) {
  return Exclusively<int64_t>([&](SqlConnection& db) -> absl::StatusOr<int64_t> {
    ASSIGN_OR_RETURN(
        const int64_t count,
        db.CountRows("DELETE FROM tensors WHERE snapshot_id = 0 AND key = ?1 RETURNING 1", {key}));
    std::optional<int64_t> inside;
    if (!prefix.empty()) {
      ASSIGN_OR_RETURN(inside, DeleteScope(db, prefix));
    }
    if (count == 0 && !inside) return NoSuchName();
    return count + inside.value_or(0);
  });
}

absl::StatusOr<std::vector<std::string>> Store::DeleteScopesIdleSince(Time time) {
  using Prefixes = std::vector<std::string>;
  return Exclusively<Prefixes>([&](SqlConnection& db) -> absl::StatusOr<Prefixes> {
    Prefixes idle;
    RETURN_IF_ERROR(
        db.Run("SELECT top_prefix FROM tensors WHERE snapshot_id = 0 AND top_prefix != '' "
               "GROUP BY top_prefix HAVING max(write_time) < ?1",
               {Seconds(time)}, [&](const Row& row) { idle.emplace_back(row.Bytes(0)); }));
    for (const std::string& prefix : idle) RETURN_IF_ERROR(DeleteScope(db, prefix).status());
    return idle;
  });
}

absl::StatusOr<SnapshotRecord> Store::CreateSnapshot(std::string_view prefix, std::string_view tag,
                                                     Time now) {
  return Exclusively<SnapshotRecord>([&](SqlConnection& db) -> absl::StatusOr<SnapshotRecord> {
    // So that a tag means one snapshot for every name and scope.
    std::optional<std::string> taken_by;
    RETURN_IF_ERROR(
        db.Run("SELECT prefix FROM snapshots WHERE tag = ?1 AND "
               "(prefix = substr(?2, 1, length(prefix)) OR ?2 = substr(prefix, 1, length(?2)))",
               {tag, prefix}, [&](const Row& row) { taken_by = ScopeOf(row.Bytes(0)); }));
    if (taken_by) return Conflict("the tag is taken, in scope '{}'", *taken_by);
    ASSIGN_OR_RETURN(const int64_t id,
                     db.QueryInt("INSERT INTO snapshots (prefix, tag, create_time, tensor_count) "
                                 "VALUES (?1, ?2, ?3, 0) RETURNING id",
                                 {prefix, tag, Seconds(now)}));
    ASSIGN_OR_RETURN(const int64_t count, CopyNames(db, kCurrent, id, prefix, now));
    if (count == 0) return NotFound("the scope holds no tensors");
    RETURN_IF_ERROR(db.Post("UPDATE snapshots SET tensor_count = ?1 WHERE id = ?2", {count, id}));
    return SnapshotRecord{id, {ScopeOf(prefix), std::string(tag), now, count}};
  });
}

absl::Status Store::DeleteSnapshot(std::string_view prefix, std::string_view tag) {
  ASSIGN_OR_RETURN(const int64_t count, Exclusively<int64_t>([&](SqlConnection& db) {
                     return DeleteSnapshots(
                         db, "DELETE FROM snapshots WHERE prefix = ?1 AND tag = ?2 RETURNING id",
                         {prefix, tag});
                   }));
  return count > 0 ? absl::OkStatus() : NotFound("there is none");
}

absl::StatusOr<int64_t> Store::Restore(int64_t snapshot_id, std::string_view prefix, Time now) {
  return Exclusively<int64_t>([&](SqlConnection& db) -> absl::StatusOr<int64_t> {
    RETURN_IF_ERROR(Clear(db, prefix).status());
    ASSIGN_OR_RETURN(const int64_t count, CopyNames(db, snapshot_id, kCurrent, prefix, now));
    if (count == 0) return NotFound("the snapshot holds none of its tensors");
    return count;
  });
}

}  // namespace calibrant
