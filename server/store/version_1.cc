#include "server/store/version_1.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/protos.h"
#include "server/state/piece_writing.h"
#include "server/store/rows.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

// Rows of `summaries` with a step below this one held the trace.
constexpr int64_t kOldTailStep = -1;

constexpr int kTensorsToRead = 512;

struct OldTensor {
  int64_t id;
  int64_t snapshot_id;  // 0 for the current state.
  TensorRecord record;
  std::string settings;
  int64_t write_time;

  // Version 1 numbers its rows from 1, so these are under NewToken's.
  int64_t base_token() const { return 2 * id; }
  int64_t kept_token() const { return 2 * id + 1; }
};

// A copy in a snapshot lives for that snapshot's commit alone. The current state comes after all.
std::pair<int64_t, int64_t> LifetimeOf(int64_t snapshot_id, int64_t now) {
  return snapshot_id == 0 ? std::pair(now, kForever) : std::pair(snapshot_id, snapshot_id + 1);
}

absl::Status InsertPiece(SqlConnection& db, const OldTensor& tensor, const Piece& piece) {
  return db.Post("INSERT INTO pieces VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
                 {tensor.id, kForever, piece.number, piece.token, static_cast<int64_t>(piece.kind),
                  piece.block_count, piece.bytes, tensor.write_time, AsBlob(piece.head)});
}

// Returns the kept batch's token, or 0.
absl::StatusOr<int64_t> MoveKept(SqlConnection& db, const OldTensor& tensor, int64_t born) {
  std::optional<Piece> kept;
  RETURN_IF_ERROR(
      db.Run("SELECT head, length(data) FROM kept_batches WHERE tensor_id = ?1", {tensor.id},
             [&](const Row& row) {
               kept = {PieceKind::kKept, tensor.kept_token(), row.Text(0), 1, row.Int(1), born};
             }));
  if (!kept) return 0;
  RETURN_IF_ERROR(
      db.Post("INSERT INTO blocks SELECT ?2, 0, data FROM kept_batches WHERE tensor_id = ?1",
              {tensor.id, kept->token}));
  RETURN_IF_ERROR(InsertPiece(db, tensor, *kept));
  return kept->token;
}

absl::Status MoveTensor(SqlConnection& db, OldTensor tensor, int64_t now) {
  const auto [born, died] = LifetimeOf(tensor.snapshot_id, now);
  Piece base = {.kind = PieceKind::kBase, .token = tensor.base_token(), .number = born};
  std::vector<int64_t> old_steps;
  Outline::StepCounts counts;
  BaseLayout layout;
  const auto note = [&](const Row& row) {
    const int64_t step = old_steps.emplace_back(row.Int(0));
    base.bytes += std::ssize(row.Bytes(1));
    if (step < kOldTailStep) return void(++layout.trace_blocks);
    (step == kOldTailStep ? layout.tail_blocks : layout.step_blocks[step]) = 1;
    (step == kOldTailStep ? counts.tail : counts.open[step]) =
        DecodeCounts(row.Bytes(1)).value_or(Counts());
  };
  RETURN_IF_ERROR(
      db.Run("SELECT step, data FROM summaries WHERE tensor_id = ?1", {tensor.id}, note));
  // In this order they are the older history, the rest of the trace, the tail and the open steps.
  std::ranges::sort(old_steps);
  for (const int64_t step : old_steps) {
    RETURN_IF_ERROR(db.Post(
        "INSERT INTO blocks SELECT ?3, ?4, data FROM summaries WHERE tensor_id = ?1 AND step = ?2",
        {tensor.id, step, base.token, base.block_count++}));
  }

  v1::Settings proto;
  const absl::StatusOr<Settings> settings =
      proto.ParseFromString(tensor.settings) ? FromProto(proto) : absl::DataLossError("");
  int64_t kept_token = 0;
  if (!settings.ok() || settings->keep_last) {
    ASSIGN_OR_RETURN(kept_token, MoveKept(db, tensor, born));
  }
  base.head = tensor.settings;  // If they are damaged, so is this head.
  if (settings.ok()) {
    tensor.record.settings = *settings;
    base.head = EncodeBaseHead(Outline(tensor.record, {}, std::move(counts), kept_token), layout);
  }
  RETURN_IF_ERROR(InsertPiece(db, tensor, base));
  return db.Post(
      "INSERT INTO entries SELECT id, 0, key, top_prefix, ?2, ?3, 0, 0 FROM tensors "
      "WHERE id = ?1",
      {tensor.id, born, died});
}

absl::Status MoveMergeKeys(SqlConnection& db, int64_t now) {
  return db.Run(
      "INSERT INTO entries SELECT -row_number() OVER (), 1, prefix || ?3 || key, '', "
      "  CASE WHEN snapshot_id = 0 THEN ?1 ELSE snapshot_id END, "
      "  CASE WHEN snapshot_id = 0 THEN ?2 ELSE snapshot_id + 1 END, 0, 0 FROM merge_keys",
      {now, kForever, MergeEntryKey("", "")});
}

}  // namespace

absl::Status MoveTensorsOfVersion1(SqlConnection& db) {
  ASSIGN_OR_RETURN(const int64_t now, db.QueryInt("SELECT number FROM clock"));
  for (int64_t after = 0;;) {
    std::vector<OldTensor> page;
    RETURN_IF_ERROR(db.Run(
        "SELECT id, snapshot_id, name, channel_count, last_step, late_count, settings, write_time "
        "FROM tensors WHERE id > ?1 ORDER BY id LIMIT ?2",
        {after, kTensorsToRead}, [&](const Row& row) {
          page.push_back({row.Int(0), row.Int(1),
                          TensorRecord{row.Text(2), {}, row.Int(3), row.OptionalInt(4), row.Int(5)},
                          row.Text(6), row.Int(7)});
        }));
    if (page.empty()) return MoveMergeKeys(db, now);
    after = page.back().id;
    for (OldTensor& tensor : page) RETURN_IF_ERROR(MoveTensor(db, std::move(tensor), now));
  }
}

}  // namespace calibrant
