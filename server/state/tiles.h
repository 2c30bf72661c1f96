// The tiles of a tensor's second moments, which calibrant/v1/moments.proto defines.
//
// A matrix may take gibibytes, so the server never holds one. Each tile is a block of its own in
// the store, and is summed with its like when it is read or folded.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "calibrant/v1/moments.pb.h"

namespace calibrant {

inline constexpr int64_t kTileSide = 256;

// Over twice the widest layer of any published model. It bounds a piece's list of tiles.
inline constexpr int64_t kMaxTiledChannels = 1 << 17;

// Tiles are numbered by column, and then by row. `tile` must have passed CheckTile.
int32_t NumberOf(const v1::Tile& tile);

// Checks that `tile` has its place and its size in a matrix of so many channels.
absl::Status CheckTile(const v1::Tile& tile, int64_t channel_count);

// Checks that some values could have given the numbers of a tile that has passed CheckTile.
absl::Status CheckSums(const v1::Tile& tile);

// Both have passed CheckTile, and have one place. The sum is exact if both are, with the same
// exponents, and it cannot overflow. Otherwise it is in float32.
void AddTile(v1::Tile& sum, v1::Tile added);

std::string EncodeTile(const v1::Tile& tile);

// Safe on any bytes. DataLoss unless they are the tile of that number.
absl::StatusOr<v1::Tile> DecodeTile(std::string_view block, int32_t number, int64_t channel_count);

}  // namespace calibrant
