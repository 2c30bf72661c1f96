// Reads tensors from the store. `snapshot` is a snapshot's id, or kCurrent.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/state/piece_reading.h"
#include "server/store/rows.h"

namespace calibrant {

// A tensor at one moment, without its pieces' blocks.
struct StoredTensor {
  // The last commit that changed it.
  int64_t number() const { return pieces.empty() ? 0 : pieces.back().number; }

  int64_t id = 0;             // A tensor that is deleted or restored comes back with another.
  int64_t shaped = 0;         // The last commit that limited which batches it takes.
  std::vector<Piece> pieces;  // Its base, if it has one, and its deltas in order.
  std::vector<Piece> kept;
};

absl::StatusOr<std::optional<StoredTensor>> FindTensor(Store& store, int64_t snapshot,
                                                       std::string_view key,
                                                       bool with_heads = true);

// Reads the blocks of `pieces`, which must outlive the result, about a mebibyte at a time. Aborted
// means that a block has gone: a fold or a delete has come first, or else the store is damaged.
// It passes over the blocks of a monitor and of tiles, once the pieces' outline has been decoded.
BlockSource BlocksOf(Store& store, std::span<const Piece> pieces);

// One block, which is Aborted likewise.
absl::StatusOr<std::string> ReadBlock(Store& store, int64_t token, int64_t part);

// In byte order, the first `limit` keys after `after` that begin with `prefix`.
absl::StatusOr<std::vector<std::string>> ListKeys(Store& store, int64_t snapshot,
                                                  std::string_view prefix, std::string_view after,
                                                  int limit);

absl::StatusOr<int64_t> CountTensors(Store& store, int64_t snapshot, const KeyRange& keys);

// Enough to tell whether a tensor has changed.
struct TensorVersion {
  std::string key;
  int64_t id = 0;
  int64_t number = 0;

  bool operator==(const TensorVersion&) const = default;
};

struct StoreClock {
  int64_t number = 0;    // Of the last commit.
  int64_t replaced = 0;  // Of the last delete, restore or load.
};

absl::StatusOr<StoreClock> ReadClock(Store& store);

// Both are of current tensors, in the order of their keys. The first lists all those after a key,
// and the second those that have had an edit since a commit.
absl::StatusOr<std::vector<TensorVersion>> ListVersions(Store& store, std::string_view after,
                                                        int limit);
absl::StatusOr<std::vector<TensorVersion>> ListChanges(Store& store, int64_t since, int limit);

}  // namespace calibrant
