// Turns edits and states into pieces.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/summary/encoding.h"
#include "server/detection/monitor.h"
#include "server/state/contents.h"
#include "server/state/piece.h"

namespace calibrant {

// A delta, and then the batches among `edits` that can turn out to be the tensor's newest.
// `birth` is the tensor before its first edit, if this commit is to create it.
std::vector<NewPiece> EncodeDelta(const std::optional<Outline>& birth,
                                  std::span<const std::shared_ptr<const Edit>> edits);

// How many of a base's blocks each part has, in the order in which they come.
struct BaseLayout {
  int64_t trace_blocks = 0;
  int64_t tail_blocks = 0;
  std::map<int64_t, int64_t> step_blocks;
  int64_t monitor_blocks = 0;
  std::vector<int32_t> tiles;  // The numbers of those that follow, a block each.
  double tail_scale = 1;
};

// Passes a base's blocks to `sink`, so that they need not all be in memory.
absl::StatusOr<BaseLayout> EncodeBaseBlocks(const Contents& contents, const Monitor& monitor,
                                            const BlockSink& sink);
std::string EncodeBaseHead(const Outline& outline, const BaseLayout& layout);

}  // namespace calibrant
