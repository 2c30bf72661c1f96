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

// As an anchor's `shaped`, it matches no stored tensor.
constexpr int64_t kShapedElsewhere = -1;

TensorChange ChangeOf(const Delta& delta) {
  const Anchor& anchor = *delta.anchor;
  const bool creates = anchor.id == 0;
  return {anchor.key, creates ? NewToken() : anchor.id.load(), creates,
          delta.shape ? std::optional(anchor.shaped.load()) : std::nullopt,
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

absl::StatusOr<int64_t> CommitAndCatchUp(Store& store, const Group& group, CommitRows& rows) {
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
      return Aborted("the store already has one of its merges, or a writer further on");
  }
}

void NoteCommit(const TensorChange& change, int64_t number, Anchor& anchor) {
  const bool has_caught_up = !change.creates && (anchor.id == 0 || change.shaped != anchor.shaped);
  if (change.shaped) anchor.shaped = has_caught_up ? kShapedElsewhere : number;
  anchor.id = change.id;
  ++anchor.delta_count;
  for (const NewPiece& added : change.pieces) anchor.delta_bytes += added.piece.bytes;
}

}  // namespace

absl::StatusOr<int64_t> CommitGroup(Store& store, const Group& group,
                                    std::vector<CommitRows::WriterChange> writers, Time now) {
  CommitRows rows = {.writers = std::move(writers), .merges = group.merges, .time = now};
  SourceTable sources;
  for (const auto& delta : group.deltas) {
    rows.tensors.push_back(ChangeOf(*delta));
    for (const auto& edit : delta->edits) {
      if (edit->HasValues())
        sources.Add(delta->anchor->key, edit->arrival, edit->total, delta->role);
    }
  }
  rows.sources = sources.ToRecords();
  ASSIGN_OR_RETURN(const int64_t number, CommitAndCatchUp(store, group, rows));
  for (size_t i = 0; i < rows.tensors.size(); ++i)
    NoteCommit(rows.tensors[i], number, *group.deltas[i]->anchor);
  return number;
}

}  // namespace calibrant
