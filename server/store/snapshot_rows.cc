#include "server/store/snapshot_rows.h"

#include "server/store/sweep_rows.h"
#include "server/store/tensor_rows.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

// The snapshots with tag ?1 in a scope around or inside ?2. A tag means one snapshot for every
// tensor and scope.
#define CALIBRANT_RIVAL_SNAPSHOTS      \
  "FROM snapshots WHERE tag = ?1 AND " \
  "(prefix = substr(?2, 1, length(prefix)) OR ?2 = substr(prefix, 1, length(?2)))"

absl::Status CheckTagIsFree(Store& store, std::string_view prefix, std::string_view tag) {
  absl::Status taken;
  RETURN_IF_ERROR(
      store.Read("SELECT prefix " CALIBRANT_RIVAL_SNAPSHOTS, {tag, prefix}, [&](const Row& row) {
        taken = Conflict("the tag is taken, in scope '{}'", ScopeOf(row.Bytes(0)));
      }));
  return taken;
}

absl::StatusOr<std::vector<SnapshotRecord>> ReadSnapshots(Store& store, const char* sql,
                                                          SqlConnection::Values parameters) {
  std::vector<SnapshotRecord> records;
  RETURN_IF_ERROR(store.Read(sql, parameters, [&](const Row& row) {
    records.push_back(
        {row.Int(0), {ScopeOf(row.Bytes(1)), row.Text(2), TimeOf(row.Int(3)), row.Int(4)}});
  }));
  return records;
}

}  // namespace

absl::StatusOr<SnapshotRecord> InsertSnapshot(Store& store, std::string_view prefix,
                                              std::string_view tag, Time now) {
  RETURN_IF_ERROR(CheckTagIsFree(store, prefix, tag));
  // Counting takes too long for a write, so it is done before, and checked after.
  const KeyRange keys = KeyRange::Under(prefix);
  ASSIGN_OR_RETURN(const int64_t expected, CountTensors(store, kCurrent, keys));
  if (expected == 0) return NotFound("the scope holds no tensors");
  int64_t id = 0;
  const absl::Status status = store.Write(Store::Durability::kSynced, [&](SqlConnection& db) {
    RETURN_IF_ERROR(TakeCommitNumber(db, id));
    RETURN_IF_ERROR(
        db.Post("INSERT INTO conflicts SELECT 1 " CALIBRANT_RIVAL_SNAPSHOTS, {tag, prefix}));
    return db.Post("INSERT INTO snapshots SELECT number, ?1, ?2, ?3, ?4 FROM clock",
                   {prefix, tag, Seconds(now), expected});
  });
  if (absl::IsAborted(status)) RETURN_IF_ERROR(CheckTagIsFree(store, prefix, tag));
  RETURN_IF_ERROR(status);

  ASSIGN_OR_RETURN(const int64_t count, CountTensors(store, id, keys));
  if (count != expected) {
    RETURN_IF_ERROR(store.Write(Store::Durability::kSynced, [&](SqlConnection& db) {
      return db.Post("UPDATE snapshots SET tensor_count = ?1 WHERE id = ?2", {count, id});
    }));
  }
  return SnapshotRecord{id, {ScopeOf(prefix), std::string(tag), now, count}};
}
#undef CALIBRANT_RIVAL_SNAPSHOTS

absl::Status RemoveSnapshot(Store& store, std::string_view prefix, std::string_view tag) {
  bool existed = false;
  RETURN_IF_ERROR(store.Write(Store::Durability::kSynced, [&](SqlConnection& db) {
    RETURN_IF_ERROR(db.Post("DELETE FROM snapshots WHERE prefix = ?1 AND tag = ?2 RETURNING 1",
                            {prefix, tag}, [&](const Row&) { existed = true; }));
    for (const int64_t kind : {kTensorEntry, kMergeKeyEntry})
      RETURN_IF_ERROR(RequestSweep(db, kind, KeyRange::Under(prefix)));
    return absl::OkStatus();
  }));
  return existed ? absl::OkStatus() : NotFound("the scope has no snapshot with that tag");
}

absl::StatusOr<int64_t> FindSnapshot(Store& store, std::string_view key, std::string_view tag) {
  if (tag.empty()) return kCurrent;
  ASSIGN_OR_RETURN(
      const int64_t id,
      store.ReadInt(
          "SELECT id FROM snapshots WHERE tag = ?1 AND prefix = substr(?2, 1, length(prefix))",
          {tag, key}));
  if (id == 0) return NotFound("no snapshot {} holds it", Printable(tag));
  return id;
}

absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(Store& store, std::string_view prefix,
                                                          int64_t after_id, int limit) {
  return ReadSnapshots(store,
                       "SELECT id, prefix, tag, create_time, tensor_count FROM snapshots "
                       "WHERE prefix = ?1 AND id > ?2 ORDER BY id LIMIT ?3",
                       {prefix, after_id, limit});
}

absl::StatusOr<std::vector<SnapshotRecord>> AllSnapshots(Store& store) {
  return ReadSnapshots(
      store, "SELECT id, prefix, tag, create_time, tensor_count FROM snapshots ORDER BY id DESC",
      {});
}

absl::StatusOr<int64_t> CountSnapshots(Store& store) {
  return store.ReadInt("SELECT count(*) FROM snapshots");
}

absl::StatusOr<bool> HasSnapshot(Store& store, int64_t id) {
  ASSIGN_OR_RETURN(const int64_t found,
                   store.ReadInt("SELECT 1 FROM snapshots WHERE id = ?1", {id}));
  return found != 0;
}

}  // namespace calibrant
