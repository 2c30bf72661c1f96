// Turns a tensor's pieces back into its state.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/detection/monitor.h"
#include "server/state/contents.h"
#include "server/state/piece.h"

namespace calibrant {

// All are safe on any bytes, and give DataLoss for damage. `pieces` are a tensor's base, if it has
// one, and its deltas in order.

// Needs only the pieces' heads. It notes in each piece what its blocks hold.
absl::StatusOr<Outline> DecodeOutline(std::span<Piece> pieces);

using BlockLookup = std::function<absl::StatusOr<std::string>(int64_t token, int64_t part)>;

// Likewise, and in the same pass. Of the blocks it reads only those of the base's monitor.
absl::StatusOr<std::pair<Outline, Monitor>> DecodeOutlineAndMonitor(std::span<Piece> pieces,
                                                                    const BlockLookup& lookup);

// Gives the blocks of some pieces' summaries, one after the other.
using BlockSource = std::function<absl::StatusOr<std::string>()>;

// ResourceExhausted if the contents take more than `max_bytes` of memory.
absl::StatusOr<Contents> DecodeContents(std::span<Piece> pieces, const BlockSource& next_block,
                                        int64_t max_bytes);

// The batch has no data if it was too large to keep.
absl::StatusOr<Tensor> DecodeKept(const Piece& piece, const BlockSource& next_block);

}  // namespace calibrant
