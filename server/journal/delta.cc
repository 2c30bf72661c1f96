#include "server/journal/delta.h"

#include <utility>

namespace calibrant {
namespace {

// A delta costs a read about as much as this many more bytes would.
constexpr int64_t kDeltaOverheadBytes = 1 << 10;

// Small tensors are left alone until they have this many deltas, or bytes in them.
constexpr int64_t kFewDeltas = 32;
constexpr int64_t kFewDeltaBytes = 1 << 20;

// Merging so much takes some microseconds of the journal's lock.
constexpr int64_t kMaxPooledBytes = 64 << 10;

}  // namespace

int64_t Delta::Add(const std::shared_ptr<Edit>& edit, int64_t bytes,
                   std::optional<Summary>& pooled) {
  edits.push_back(edit);
  const bool is_small = bytes <= kMaxPooledBytes;
  if (!edit->continues || !is_small || pool == nullptr) {
    pool = !edit->continues && is_small ? &edit->summary : nullptr;
    return bytes;
  }
  pooled = std::exchange(edit->summary, {});
  const int64_t before = BytesOf(*pool);
  pool->Merge(*pooled);
  const int64_t after = BytesOf(*pool);
  if (after > kMaxPooledBytes) pool = nullptr;
  return edit->Bytes() + after - before;
}

void StoredIdentity::Adopt(const StoredTensor& stored) {
  id = stored.id;
  shaped = stored.shaped;
  base_bytes = delta_bytes = delta_count = 0;
  for (const Piece& piece : stored.pieces) {
    (piece.kind == PieceKind::kBase ? base_bytes : delta_bytes) += piece.bytes;
    delta_count += piece.kind == PieceKind::kDelta ? 1 : 0;
  }
  for (const Piece& piece : stored.kept) delta_bytes += piece.bytes;
}

// A base is rewritten only for deltas that cost a read as much as it does, so the work of folding
// follows that of the changes.
bool StoredIdentity::IsDueForFold() const {
  return delta_count > 1 && (delta_count >= kFewDeltas || delta_bytes >= kFewDeltaBytes) &&
         delta_bytes + delta_count * kDeltaOverheadBytes >= base_bytes;
}

}  // namespace calibrant
