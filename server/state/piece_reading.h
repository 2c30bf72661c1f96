// Turns a tensor's pieces back into its state.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/state/contents.h"
#include "server/state/piece.h"

namespace calibrant {

// All are safe on any bytes, and give DataLoss for damage. `pieces` are a tensor's base, if it has
// one, and its deltas in order.

// Needs only the pieces' heads.
absl::StatusOr<Outline> DecodeOutline(std::span<const Piece> pieces);

// Sets each piece's `tiles` from its head.
absl::Status DecodeTileNumbers(std::span<Piece> pieces);

// Gives the blocks of some pieces, one after the other, but for those of tiles.
using BlockSource = std::function<absl::StatusOr<std::string>()>;

// ResourceExhausted if the contents take more than `max_bytes` of memory.
absl::StatusOr<Contents> DecodeContents(std::span<const Piece> pieces,
                                        const BlockSource& next_block, int64_t max_bytes);

// The batch has no data if it was too large to keep.
absl::StatusOr<Tensor> DecodeKept(const Piece& piece, const BlockSource& next_block);

}  // namespace calibrant
