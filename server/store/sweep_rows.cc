#include "server/store/sweep_rows.h"

#include <optional>

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

// What one write takes on.
constexpr int kEntriesToSweep = 256;
constexpr size_t kPiecesToDelete = 256;
constexpr int64_t kBytesToDelete = 8 << 20;

// A restore that has staged nothing for this long has lost its server.
constexpr std::chrono::minutes kStagingLifetime(10);

struct Sweep {
  int64_t id;
  int64_t kind;
  KeyRange keys;
  bool is_staging;
};

absl::Status DeleteBlocksFrom(SqlConnection& db, const UnneededPiece& piece, int64_t part) {
  return db.Post(
      "DELETE FROM blocks WHERE token = ?1 AND part >= ?2 AND NOT EXISTS "
      "(SELECT 1 FROM pieces WHERE token = ?1 AND tensor_id != ?3)",
      {piece.token, part, piece.tensor_id});
}

// Leaves no more of a large piece than one write can delete.
absl::Status Shorten(Store& store, const UnneededPiece& piece) {
  if (piece.bytes <= kBytesToDelete) return absl::OkStatus();
  const int64_t stride = piece.block_count * kBytesToDelete / piece.bytes + 1;
  for (int64_t part = piece.block_count - stride; part > 0; part -= stride) {
    RETURN_IF_ERROR(store.Write(Store::Durability::kUnsynced, [&](SqlConnection& db) {
      return DeleteBlocksFrom(db, piece, part);
    }));
  }
  return absl::OkStatus();
}

// Deletions come first, since each slows every lookup a little until it is swept.
absl::StatusOr<std::optional<Sweep>> NextSweep(Store& store, Time now) {
  std::optional<Sweep> sweep;
  RETURN_IF_ERROR(store.Read(
      "SELECT id, kind, low, high, number FROM sweeps WHERE number IS NOT NULL OR time < ?1 "
      "ORDER BY number DESC LIMIT 1",
      {Seconds(now - kStagingLifetime)}, [&](const Row& row) {
        sweep = {row.Int(0), row.Int(1), {row.Text(2), row.Text(3)}, !row.OptionalInt(4)};
      }));
  return sweep;
}

absl::StatusOr<KeyRange> FirstPartOf(Store& store, const Sweep& sweep) {
  KeyRange part = sweep.keys;
  RETURN_IF_ERROR(
      store.Read("SELECT key FROM entries WHERE kind = ?1 AND key > ?2 AND key < ?3 "
                 "ORDER BY key LIMIT 1 OFFSET ?4",
                 {sweep.kind, sweep.keys.low, sweep.keys.high, kEntriesToSweep},
                 [&](const Row& row) { part.high = row.Text(0); }));
  return part;
}

absl::Status Settle(SqlConnection& db, const Sweep& sweep, const KeyRange& part) {
  RETURN_IF_ERROR(
      db.Post("UPDATE entries SET born = e.born, died = e.died FROM lifetimes AS e "
              "WHERE e.kind = ?1 AND e.key >= ?2 AND e.key < ?3 AND entries.id = e.id "
              "  AND e.born IS NOT NULL AND (entries.born IS NULL OR entries.died != e.died)",
              {sweep.kind, part.low, part.high}));
  RETURN_IF_ERROR(
      db.Post("DELETE FROM entries WHERE kind = ?1 AND key >= ?2 AND key < ?3 AND died < ?4 "
              "AND NOT EXISTS (SELECT 1 FROM pieces WHERE tensor_id = entries.id) "
              "AND NOT EXISTS (SELECT 1 FROM snapshots AS s WHERE s.id >= entries.born "
              "  AND s.id < entries.died AND s.prefix = substr(entries.key, 1, length(s.prefix)))",
              {sweep.kind, part.low, part.high, kForever}));
  // If another replica has got further, or a crash has undone a step, the row stays as it is.
  if (part.high == sweep.keys.high)
    return db.Post("DELETE FROM sweeps WHERE id = ?1 AND low = ?2", {sweep.id, part.low});
  return db.Post("UPDATE sweeps SET low = ?3 WHERE id = ?1 AND low = ?2",
                 {sweep.id, part.low, part.high});
}

}  // namespace

absl::Status EraseEntries(SqlConnection& db, int64_t kind, const KeyRange& keys) {
  return db.Post("INSERT INTO sweeps SELECT ?1, ?2, ?3, ?4, number, 0, 0 FROM clock",
                 {NewToken(), kind, keys.low, keys.high});
}

absl::Status RequestSweep(SqlConnection& db, int64_t kind, const KeyRange& keys) {
  // It replaces the same request, whose sweep may have looked at the entries already.
  RETURN_IF_ERROR(db.Post(
      "DELETE FROM sweeps WHERE kind = ?1 AND low = ?2 AND high = ?3 AND number = 0 AND staged = 0",
      {kind, keys.low, keys.high}));
  return db.Post("INSERT INTO sweeps VALUES (?1, ?2, ?3, ?4, 0, 0, 0)",
                 {NewToken(), kind, keys.low, keys.high});
}

absl::StatusOr<bool> SweepSome(Store& store, Time now) {
  ASSIGN_OR_RETURN(const std::optional<Sweep> sweep, NextSweep(store, now));
  if (!sweep) return false;
  if (sweep->is_staging) {
    RETURN_IF_ERROR(store.Write(Store::Durability::kUnsynced, [&](SqlConnection& db) {
      return db.Post("UPDATE sweeps SET number = 0 WHERE id = ?1 AND number IS NULL", {sweep->id});
    }));
    return true;
  }
  ASSIGN_OR_RETURN(const KeyRange part, FirstPartOf(store, *sweep));
  std::vector<UnneededPiece> garbage;
  if (sweep->kind == kTensorEntry) RETURN_IF_ERROR(ListUnneededPieces(store, part, 0, garbage));
  RETURN_IF_ERROR(DeleteUnneededPieces(store, garbage));
  RETURN_IF_ERROR(store.Write(Store::Durability::kUnsynced,
                              [&](SqlConnection& db) { return Settle(db, *sweep, part); }));
  return true;
}

// An unneeded piece is never needed again, because a new snapshot holds only what is current.
absl::Status ListUnneededPieces(Store& store, const KeyRange& keys, int64_t since,
                                std::vector<UnneededPiece>& garbage) {
  return store.Read(
      "SELECT p.tensor_id, p.retired, p.number, p.token, p.block_count, p.bytes "
      "FROM lifetimes AS e CROSS JOIN pieces AS p "
      "WHERE e.kind = 0 AND e.key >= ?1 AND e.key < ?2 AND p.tensor_id = e.id AND p.retired >= ?3 "
      "  AND (p.retired < ?4 OR e.died < ?4) "
      "  AND (p.kind = ?5 OR NOT EXISTS (SELECT 1 FROM snapshots AS s "
      "    WHERE s.id >= p.number AND s.id < p.retired AND s.id >= e.born AND s.id < e.died "
      "      AND s.prefix = substr(e.key, 1, length(s.prefix))))",
      {keys.low, keys.high, since, kForever, static_cast<int64_t>(PieceKind::kUnfinished)},
      [&](const Row& row) {
        garbage.push_back({row.Int(0), row.Int(1), row.Int(2), row.Int(3), row.Int(4), row.Int(5)});
      });
}

absl::Status DeleteUnneededPieces(Store& store, std::span<const UnneededPiece> garbage) {
  while (!garbage.empty()) {
    size_t count = 0;
    for (int64_t bytes = 0;
         count < garbage.size() && count < kPiecesToDelete && bytes < kBytesToDelete; ++count) {
      RETURN_IF_ERROR(Shorten(store, garbage[count]));
      bytes += garbage[count].bytes;
    }
    RETURN_IF_ERROR(store.Write(Store::Durability::kUnsynced, [&](SqlConnection& db) {
      for (const UnneededPiece& piece : garbage.first(count)) {
        RETURN_IF_ERROR(DeleteBlocksFrom(db, piece, 0));
        RETURN_IF_ERROR(
            db.Post("DELETE FROM pieces WHERE tensor_id = ?1 AND retired = ?2 AND number = ?3 AND "
                    "token = ?4",
                    {piece.tensor_id, piece.retired, piece.number, piece.token}));
      }
      return absl::OkStatus();
    }));
    garbage = garbage.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace calibrant
