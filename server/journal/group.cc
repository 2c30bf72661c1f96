#include "server/journal/group.h"

#include <utility>

#include "common/name.h"
#include "server/journal/source_table.h"
#include "server/state/piece_writing.h"

namespace calibrant {
namespace {

using TensorChange = CommitRows::TensorChange;

// Each further try follows another replica's change to one of the group's tensors.
constexpr int kMaxCommitTries = 8;

// As an identity's `shaped`, it matches no stored tensor.
constexpr int64_t kShapedElsewhere = -1;

TensorChange ChangeOf(const Delta& delta) {
  const StoredIdentity& identity = *delta.identity;
  const bool creates = identity.id == 0;
  return {identity.key, creates ? NewToken() : identity.id.load(), creates,
          delta.shape ? std::optional(identity.shaped.load()) : std::nullopt,
          EncodeDelta(delta.birth, delta.edits)};
}

// Makes `change` follow on what the store has now, and returns whether it had to.
absl::StatusOr<bool> CatchUp(Store& store, const Delta& delta, TensorChange& change) {
  ASSIGN_OR_RETURN(std::optional<StoredTensor> stored,
                   FindTensor(store, kCurrent, change.key, delta.shape.has_value()));
  if (change.creates && !stored) return false;
  if (change.creates && delta.must_be_new) return Aborted("another server has created it");
  if (!change.creates && (!stored || stored->id != change.id))
    return Aborted("another server has deleted or restored it");
  if (!delta.shape || (!change.creates && change.shaped == stored->shaped)) return false;

  ASSIGN_OR_RETURN(const Outline outline, DecodeOutline(stored->pieces));
  if (!CanFollow(*delta.shape, outline.record()))
    return Aborted("another server has given it other settings or channels");
  change.id = stored->id;
  change.creates = false;
  change.shaped = stored->shaped;
  return true;
}

absl::StatusOr<int64_t> CommitAndCatchUp(Store& store, const EditGroup& group, CommitRows& rows) {
  for (int tries = 1;; ++tries) {
    absl::StatusOr<int64_t> number = Commit(store, rows);
    if (!absl::IsAborted(number.status()) || tries == kMaxCommitTries) return number;
    bool has_caught_up = false;
    for (size_t i = 0; i < rows.tensors.size(); ++i) {
      const absl::StatusOr<bool> moved = CatchUp(store, *group.deltas[i], rows.tensors[i]);
      RETURN_IF_ERROR(Annotate(moved.status(), TensorLabel(rows.tensors[i].key)));
      has_caught_up = has_caught_up || *moved;
    }
    if (!has_caught_up)
      return Aborted(
          "another commit has already stored one of this commit's merges, or later batches of one "
          "of its writers");
  }
}

void NoteCommit(const TensorChange& change, int64_t number, StoredIdentity& identity) {
  const bool has_caught_up =
      !change.creates && (identity.id == 0 || change.shaped != identity.shaped);
  if (change.shaped) identity.shaped = has_caught_up ? kShapedElsewhere : number;
  identity.id = change.id;
  ++identity.delta_count;
  for (const NewPiece& added : change.pieces) identity.delta_bytes += added.piece.bytes;
}

}  // namespace

absl::StatusOr<int64_t> CommitGroup(Store& store, const EditGroup& group,
                                    std::vector<CommitRows::WriterChange> writers, Time now) {
  CommitRows rows = {.writers = std::move(writers), .merges = group.merges, .time = now};
  SourceTable sources;
  for (const auto& delta : group.deltas) {
    rows.tensors.push_back(ChangeOf(*delta));
    for (const auto& edit : delta->edits) {
      if (edit->HasValues())
        sources.Add(delta->identity->key, edit->arrival, edit->total, delta->role);
    }
  }
  rows.sources = sources.ToRecords();
  ASSIGN_OR_RETURN(const int64_t number, CommitAndCatchUp(store, group, rows));
  for (size_t i = 0; i < rows.tensors.size(); ++i)
    NoteCommit(rows.tensors[i], number, *group.deltas[i]->identity);
  return number;
}

}  // namespace calibrant
