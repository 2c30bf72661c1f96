#include "server/tensors/stored_tiles.h"

#include <string>
#include <utility>

namespace calibrant {

StoredTiles::StoredTiles(Store& store, std::span<const Piece> pieces, int64_t channel_count)
    : store_(store), channel_count_(channel_count) {
  for (const Piece& piece : pieces) {
    int64_t part = piece.first_tile_block();
    for (const int32_t number : piece.tiles) blocks_[number].push_back({piece.token, part++});
  }
}

std::vector<int32_t> StoredTiles::Numbers() const {
  std::vector<int32_t> numbers;
  numbers.reserve(blocks_.size());
  for (const auto& [number, blocks] : blocks_) numbers.push_back(number);
  return numbers;
}

absl::StatusOr<v1::Tile> StoredTiles::Sum(int32_t number) const {
  v1::Tile sum;
  for (const auto& [token, part] : blocks_.at(number)) {
    ASSIGN_OR_RETURN(const std::string block, ReadBlock(store_, token, part));
    ASSIGN_OR_RETURN(v1::Tile tile, DecodeTile(block, number, channel_count_));
    if (sum.count() == 0) {
      sum = std::move(tile);
    } else {
      AddTile(sum, std::move(tile));
    }
  }
  return sum;
}

}  // namespace calibrant
