#include "server/store/fold_rows.h"

#include <algorithm>
#include <utility>

#include "server/store/sweep_rows.h"

namespace calibrant {
namespace {

absl::Status RequireUnfolded(SqlConnection& db, const Fold& fold) {
  return db.Post(
      "INSERT INTO conflicts SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM lifetimes AS e CROSS JOIN "
      "pieces AS p WHERE e.id = ?1 AND e.died = ?2 AND p.tensor_id = ?1 AND p.retired = ?2 "
      "  AND p.number = ?3 AND p.token = ?4)",
      {fold.tensor_id, kForever, fold.first_number, fold.first_token});
}

absl::Status PutBase(SqlConnection& db, const Fold& fold, PieceKind kind) {
  const Piece& base = fold.base.piece;
  return db.Post(
      "INSERT INTO pieces VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) "
      "ON CONFLICT (tensor_id, retired, number, token) "
      "DO UPDATE SET kind = ?5, block_count = ?6, bytes = ?7, head = ?9",
      {fold.tensor_id, kForever, base.number, base.token, static_cast<int64_t>(kind),
       base.block_count, base.bytes, Seconds(base.time), AsBlob(base.head)});
}

absl::Status PublishFold(SqlConnection& db, const Fold& fold) {
  const Piece& base = fold.base.piece;
  RETURN_IF_ERROR(RequireUnfolded(db, fold));
  if (fold.is_staged) {  // A crash of the database may have taken blocks.
    RETURN_IF_ERROR(db.Post(
        "INSERT INTO conflicts SELECT 1 WHERE (SELECT count(*) FROM blocks WHERE token = ?1) != ?2",
        {base.token, base.block_count}));
  }
  RETURN_IF_ERROR(
      db.Post("UPDATE pieces SET retired = ?3 "
              "WHERE tensor_id = ?1 AND retired = ?2 AND number <= ?3 AND token NOT IN (?4, ?5)",
              {fold.tensor_id, kForever, base.number, base.token, fold.kept_token}));
  return PutBase(db, fold, PieceKind::kBase);
}

}  // namespace

Fold::Fold(std::string key, const StoredTensor& stored, int64_t kept_token)
    : key(std::move(key)),
      tensor_id(stored.id),
      first_number(stored.pieces.front().number),
      first_token(stored.pieces.front().token),
      kept_token(kept_token),
      base{{.kind = PieceKind::kBase,
            .token = NewToken(),
            .number = stored.number(),
            .time = stored.pieces.back().time}} {}

absl::Status StageFold(Store& store, Fold& fold) {
  RETURN_IF_ERROR(store.Write(
      Store::Durability::kUnsynced, [&](SqlConnection& db) { return InsertBlocks(db, fold.base); },
      [&](SqlConnection& db) {
        RETURN_IF_ERROR(RequireUnfolded(db, fold));
        return PutBase(db, fold, PieceKind::kUnfinished);
      }));
  fold.base.blocks.clear();
  fold.is_staged = true;
  return absl::OkStatus();
}

absl::Status PublishFolds(Store& store, std::span<const Fold> folds) {
  RETURN_IF_ERROR(store.Write(
      Store::Durability::kUnsynced,
      [&](SqlConnection& db) {
        for (const Fold& fold : folds) RETURN_IF_ERROR(InsertBlocks(db, fold.base));
        return absl::OkStatus();
      },
      [&](SqlConnection& db) {
        for (const Fold& fold : folds) RETURN_IF_ERROR(PublishFold(db, fold));
        return absl::OkStatus();
      }));
  // That takes in what the fold before has retired, in case a crash kept it from deleting that.
  std::vector<UnneededPiece> garbage;
  for (const Fold& fold : folds)
    RETURN_IF_ERROR(
        ListUnneededPieces(store, KeyRange::Only(fold.key), fold.first_number, garbage));
  return DeleteUnneededPieces(store, garbage);
}

}  // namespace calibrant
