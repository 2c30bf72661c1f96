#include "server/tensors/loader.h"

#include <algorithm>

#include "server/tensors/stored_tiles.h"

namespace calibrant {
namespace {

// No transaction keeps a tensor's pieces while they are read, so a fold may replace them first.
// That makes `read` Aborted, and it is given the new ones. If they are the same, a block is
// missing.
template <typename T, typename Read>
absl::StatusOr<std::optional<T>> ReadPieces(Store& store, int64_t snapshot, std::string_view key,
                                            const Read& read) {
  for (int64_t last_token = 0;;) {
    ASSIGN_OR_RETURN(std::optional<StoredTensor> stored, FindTensor(store, snapshot, key));
    if (!stored) return std::nullopt;
    if (stored->pieces.empty()) return DataLoss("its stored pieces are missing");
    const int64_t token = stored->pieces.front().token;
    absl::StatusOr<std::optional<T>> result = read(*std::move(stored));
    if (!absl::IsAborted(result.status())) return result;
    if (std::exchange(last_token, token) == token)
      return DataLoss("a stored block of it is missing");
  }
}

}  // namespace

std::optional<TensorSymptoms> LoadedTensor::Symptoms() const {
  TensorSymptoms symptoms(outline.record().name, outline.record().settings.description, *monitor);
  return symptoms.all.empty() ? std::nullopt : std::optional(std::move(symptoms));
}

absl::StatusOr<std::optional<LoadedTensor>> Loader::Load(int64_t snapshot, std::string_view key,
                                                         Wanted wanted, Pace& pace) const {
  Pace::Memory memory;
  const auto read = [&](StoredTensor stored) -> absl::StatusOr<std::optional<LoadedTensor>> {
    ASSIGN_OR_RETURN(LoadedTensor tensor, DecodeHeads(std::move(stored), wanted.monitor));
    if (!wanted.contents) return tensor;
    if (!wanted.has_reserved && memory == nullptr) {
      ASSIGN_OR_RETURN(memory, pace.Reserve(tensor.outline.WindowBytes()));
    }
    tensor.memory = memory;
    RETURN_IF_ERROR(LoadContents(tensor, pace));
    return tensor;
  };
  return ReadPieces<LoadedTensor>(store_, snapshot, key, read);
}

absl::StatusOr<LoadedTensor> Loader::DecodeHeads(StoredTensor stored, bool with_monitor) const {
  if (!with_monitor) {
    ASSIGN_OR_RETURN(Outline outline, DecodeOutline(stored.pieces));
    return LoadedTensor{std::move(stored), std::move(outline)};
  }
  const auto lookup = [this](int64_t token, int64_t part) {
    return ReadBlock(store_, token, part);
  };
  ASSIGN_OR_RETURN(auto both, DecodeOutlineAndMonitor(stored.pieces, lookup));
  return LoadedTensor{std::move(stored), std::move(both.first), std::move(both.second)};
}

absl::Status Loader::LoadContents(LoadedTensor& tensor, Pace& pace) const {
  // Twice what a batch may make of it, so that a store from a larger server can still be read.
  const int64_t max_bytes = 2 * memory_.capacity();
  Quota::Lease expected(memory_);
  expected.Resize(std::min(tensor.outline.WindowBytes(), max_bytes));
  make_room_();
  const BlockSource blocks = BlocksOf(store_, tensor.stored.pieces);
  const auto paced_blocks = [&]() -> absl::StatusOr<std::string> {
    RETURN_IF_ERROR(pace.CheckClient());
    return blocks();
  };
  ASSIGN_OR_RETURN(Contents contents,
                   DecodeContents(tensor.stored.pieces, paced_blocks, max_bytes));
  expected.Resize(0);
  tensor.contents = std::make_shared<LeasedContents>(std::move(contents), memory_);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Tensor>> Loader::LoadKept(int64_t snapshot,
                                                       std::string_view key) const {
  const auto read = [&](StoredTensor stored) -> absl::StatusOr<std::optional<Tensor>> {
    ASSIGN_OR_RETURN(const Outline outline, DecodeOutline(stored.pieces));
    if (outline.kept_token() == 0) return std::nullopt;
    const auto kept = std::ranges::find(stored.kept, outline.kept_token(), &Piece::token);
    if (kept == stored.kept.end()) return DataLoss("its kept batch is missing");
    return DecodeKept(*kept, BlocksOf(store_, {&*kept, 1}));
  };
  return ReadPieces<Tensor>(store_, snapshot, key, read);
}

absl::StatusOr<std::optional<TilePage>> Loader::LoadTiles(int64_t snapshot, std::string_view key,
                                                          int32_t first, Pace& pace) const {
  const auto read = [&](StoredTensor stored) -> absl::StatusOr<std::optional<TilePage>> {
    ASSIGN_OR_RETURN(const Outline outline, DecodeOutline(stored.pieces));
    TilePage page = {outline.record().channel_count};
    const StoredTiles tiles(store_, stored.pieces, page.channel_count);
    for (const int32_t number : tiles.Numbers()) {
      if (number < first) continue;
      if (page.tiles.size() == kTilesInPage) {
        page.next = number;
        break;
      }
      RETURN_IF_ERROR(pace.Check());
      ASSIGN_OR_RETURN(page.tiles.emplace_back(), tiles.Sum(number));
    }
    return page;
  };
  return ReadPieces<TilePage>(store_, snapshot, key, read);
}

}  // namespace calibrant
