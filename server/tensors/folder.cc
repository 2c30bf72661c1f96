#include "server/tensors/folder.h"

#include <utility>
#include <vector>

#include "common/name.h"
#include "server/state/piece_writing.h"
#include "server/store/fold_rows.h"
#include "server/tensors/stored_tiles.h"

namespace calibrant {
namespace {

// What one write takes on, so that a commit never waits long behind it.
constexpr size_t kFoldsToPublish = 32;
constexpr int64_t kFoldBytesToWrite = 1 << 20;

int64_t UnstoredBytes(const Fold& fold) {
  int64_t bytes = 0;
  for (const std::string& block : fold.base.blocks) bytes += std::ssize(block);
  return bytes;
}

// None if there is nothing to fold.
absl::StatusOr<std::optional<Fold>> EncodeFold(const Loader& loader, StoredIdentity& identity,
                                               Pace& pace) {
  identity.delta_count = identity.delta_bytes = 0;  // Commits from here on count towards the next.
  identity.awaits_fold = false;
  ASSIGN_OR_RETURN(const std::optional<LoadedTensor> tensor,
                   loader.Load(kCurrent, identity.key, {.contents = true, .monitor = true}, pace));
  if (!tensor || tensor->stored.pieces.size() < 2) return std::nullopt;

  Fold fold(identity.key, tensor->stored, tensor->outline.kept_token());
  const auto add = [&](std::string block) {
    fold.base.AddBlock(std::move(block));
    if (UnstoredBytes(fold) < kFoldBytesToWrite) return absl::OkStatus();
    RETURN_IF_ERROR(pace.Check());
    return StageFold(loader.store(), fold);
  };
  ASSIGN_OR_RETURN(BaseLayout layout,
                   EncodeBaseBlocks(tensor->contents->contents, *tensor->monitor, add));
  const StoredTiles tiles(loader.store(), tensor->stored.pieces,
                          tensor->outline.record().channel_count);
  layout.tiles = tiles.Numbers();
  for (const int32_t number : layout.tiles) {
    ASSIGN_OR_RETURN(const v1::Tile tile, tiles.Sum(number));
    RETURN_IF_ERROR(add(EncodeTile(tile)));
  }
  fold.base.SetHead(EncodeBaseHead(tensor->outline, layout));
  identity.base_bytes = fold.base.piece.bytes;
  return fold;
}

}  // namespace

absl::StatusOr<int> FoldTensors(const Loader& loader,
                                std::span<const std::shared_ptr<StoredIdentity>> identities,
                                Pace& pace) {
  int count = 0;
  absl::Status status;
  std::vector<Fold> folds;
  int64_t bytes = 0;
  for (const auto& identity : identities) {
    // Every identity is looked at, or it would wait for its fold for ever.
    if (absl::IsUnavailable(status) || !pace.Check().ok()) {
      identity->awaits_fold = false;
      continue;
    }
    absl::StatusOr<std::optional<Fold>> fold = EncodeFold(loader, *identity, pace);
    if (fold.ok() && *fold) bytes += UnstoredBytes(folds.emplace_back(std::move(**fold)));
    if (!fold.ok() && !absl::IsAborted(fold.status()))
      status.Update(Annotate(fold.status(), TensorLabel(identity->key)));

    const bool is_last = &identity == &identities.back();
    if (folds.empty() || (!is_last && folds.size() < kFoldsToPublish && bytes < kFoldBytesToWrite))
      continue;
    const absl::Status published = PublishFolds(loader.store(), folds);
    if (published.ok()) count += static_cast<int>(folds.size());
    if (!absl::IsAborted(published)) status.Update(published);
    folds.clear();
    bytes = 0;
  }
  RETURN_IF_ERROR(status);
  return count;
}

}  // namespace calibrant
