#include "server/store/commit.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace calibrant {
namespace {

absl::Status CreateEntry(SqlConnection& db, int64_t kind, std::string_view key, int64_t id) {
  RETURN_IF_ERROR(
      db.Post("INSERT INTO conflicts SELECT 1 FROM lifetimes "
              "WHERE kind = ?1 AND key = ?2 AND born <= ?3 AND died > ?3",
              {kind, key, kCurrent}));
  return db.Post("INSERT INTO entries SELECT ?1, ?2, ?3, ?4, number, ?5, number, 0 FROM clock",
                 {id, kind, key, TopPrefixOf(key), kForever});
}

absl::Status Append(SqlConnection& db, const CommitRows::TensorChange& change, Time now) {
  if (change.creates) {
    RETURN_IF_ERROR(CreateEntry(db, kTensorEntry, change.key, change.id));
  } else if (change.shaped) {
    RETURN_IF_ERROR(
        db.Post("INSERT INTO conflicts SELECT 1 FROM entries WHERE id = ?1 AND shaped != ?2",
                {change.id, change.shaped}));
    RETURN_IF_ERROR(db.Post("UPDATE entries SET shaped = (SELECT number FROM clock) WHERE id = ?1",
                            {change.id}));
  }
  for (const auto& [piece, blocks] : change.pieces) {
    // If the tensor has gone, its id is NULL here, which breaks a constraint.
    RETURN_IF_ERROR(db.Post(
        "INSERT INTO pieces VALUES ((SELECT id FROM lifetimes WHERE id = ?1 AND died = ?2), ?2, "
        "(SELECT number FROM clock), ?3, ?4, ?5, ?6, ?7, ?8)",
        {change.id, kForever, piece.token, static_cast<int64_t>(piece.kind), piece.block_count,
         piece.bytes, Seconds(now), AsBlob(piece.head)}));
  }
  return absl::OkStatus();
}

absl::Status Advance(SqlConnection& db, const CommitRows::WriterChange& change) {
  const auto& [id, epoch, position, last_seen, refusal_count] = change.record;
  if (change.stored_epoch == 0) {
    RETURN_IF_ERROR(db.Post("INSERT INTO positions VALUES (?1, ?2, ?3, ?4)",
                            {id, epoch, position, Seconds(last_seen)}));
  } else {
    RETURN_IF_ERROR(
        db.Post("INSERT INTO conflicts SELECT 1 WHERE NOT EXISTS "
                "(SELECT 1 FROM positions WHERE id = ?1 AND epoch = ?2 AND position = ?3)",
                {id, change.stored_epoch, change.stored_position}));
    RETURN_IF_ERROR(
        db.Post("UPDATE positions SET epoch = ?2, position = ?3, last_seen = ?4 WHERE id = ?1",
                {id, epoch, position, Seconds(last_seen)}));
  }
  for (const auto& [sequence, status] : change.refusals) {
    RETURN_IF_ERROR(db.Post("INSERT INTO refusals VALUES (?1, ?2, ?3, ?4)",
                            {id, sequence, status.raw_code(), MessageOf(status)}));
  }
  if (change.acknowledged == 0) return absl::OkStatus();
  return db.Post("DELETE FROM refusals WHERE writer_id = ?1 AND sequence <= ?2",
                 {id, change.acknowledged});
}

absl::Status Remember(SqlConnection& db, const MergeMark& mark, Time now) {
  if (!mark.key.empty()) {
    RETURN_IF_ERROR(
        CreateEntry(db, kMergeKeyEntry, MergeEntryKey(mark.prefix, mark.key), NewToken()));
  }
  if (mark.request_id.empty()) return absl::OkStatus();
  return db.Post("INSERT INTO merge_requests VALUES (?1, ?2)", {mark.request_id, Seconds(now)});
}

absl::Status AddToTotals(SqlConnection& db, const SourceRecord& source) {
  const auto hash = static_cast<int64_t>(XXH64(source.labels.data(), source.labels.size(), 0));
  const SourceTotals& added = source.totals;
  return db.Post(
      "INSERT INTO sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) "
      "ON CONFLICT (top_prefix, labels_hash) DO UPDATE SET batch_count = sources.batch_count + ?4, "
      "value_count = sources.value_count + CASE WHEN sources.value_count < ?8 THEN ?5 ELSE 0 END, "
      "non_finite_count = sources.non_finite_count + "
      "CASE WHEN sources.non_finite_count < ?8 THEN ?6 ELSE 0 END, "
      "last_seen = ?7",
      {source.top_prefix, source.labels, hash, added.batch_count, added.value_count,
       added.non_finite_count, Seconds(added.last_seen), kMaxTotal});
}

}  // namespace

absl::StatusOr<int64_t> Commit(Store& store, const CommitRows& rows) {
  const auto stage = [&](SqlConnection& db) {
    for (const CommitRows::TensorChange& change : rows.tensors) {
      for (const NewPiece& piece : change.pieces) RETURN_IF_ERROR(InsertBlocks(db, piece));
    }
    return absl::OkStatus();
  };
  int64_t number = 0;
  const auto publish = [&](SqlConnection& db) {
    RETURN_IF_ERROR(TakeCommitNumber(db, number));
    for (const auto& change : rows.writers) RETURN_IF_ERROR(Advance(db, change));
    for (const MergeMark& mark : rows.merges) RETURN_IF_ERROR(Remember(db, mark, rows.time));
    for (const auto& change : rows.tensors) RETURN_IF_ERROR(Append(db, change, rows.time));
    for (const SourceRecord& source : rows.sources) RETURN_IF_ERROR(AddToTotals(db, source));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(store.Write(Store::Durability::kSynced, stage, publish));
  return number;
}

}  // namespace calibrant
