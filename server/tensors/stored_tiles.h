// Reads a tensor's second moments from the store, a tile at a time.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "server/state/tiles.h"
#include "server/store/tensor_rows.h"

namespace calibrant {

class StoredTiles {
 public:
  // `pieces` are all of the tensor's, after their outline has been decoded.
  StoredTiles(Store& store, std::span<const Piece> pieces, int64_t channel_count);

  // In order, those that any piece has.
  std::vector<int32_t> Numbers() const;

  // Adds in the order of the commits, so a fold changes no bit. Aborted if a block has gone.
  absl::StatusOr<v1::Tile> Sum(int32_t number) const;

 private:
  struct Block {
    int64_t token;
    int64_t part;
  };

  Store& store_;
  int64_t channel_count_;
  std::map<int32_t, std::vector<Block>> blocks_;
};

}  // namespace calibrant
