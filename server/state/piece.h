// The unit in which a tensor's state is stored.
#pragma once

#include <atomic>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "common/trace.h"

namespace calibrant {

// The store holds these numbers, so they must not change.
enum class PieceKind {
  kDelta = 1,       // The edits of one commit.
  kBase = 2,        // The result of all the commits up to one.
  kKept = 3,        // A batch, for keep_last.
  kUnfinished = 4,  // A base whose blocks are still being written.
};

// A piece is a small head, and blocks of at most about a mebibyte that hold its summaries. A piece
// never changes. A tensor's state is one base, or none, and the deltas after it.
struct Piece {
  PieceKind kind = PieceKind::kDelta;
  // Identifies its blocks. A restored tensor's pieces share the snapshot's blocks.
  int64_t token = 0;
  std::string head;
  int64_t block_count = 0;
  int64_t bytes = 0;   // Of the head and the blocks.
  int64_t number = 0;  // The last commit that it holds. Set by the store, like `time`.
  Time time;

  // The blocks hold summaries, then a monitor, and then the tiles whose numbers are in `tiles`.
  // Decoding the tensor's outline or its monitor sets both of these fields.
  int64_t monitor_block_count = 0;
  std::vector<int32_t> tiles;

  int64_t first_tile_block() const { return block_count - std::ssize(tiles); }
  int64_t summary_block_count() const { return first_tile_block() - monitor_block_count; }
};

// A piece on its way to the store.
struct NewPiece {
  void AddBlock(std::string block) {
    ++piece.block_count;
    piece.bytes += std::ssize(block);
    blocks.push_back(std::move(block));
  }

  void SetHead(std::string head) {
    piece.bytes += std::ssize(head);
    piece.head = std::move(head);
  }

  Piece piece;
  std::vector<std::string> blocks;  // The last of its blocks: those that are not stored yet.
};

// Returns a random number from `least` to `greatest`, which differs from process to process.
inline int64_t RandomId(int64_t least, int64_t greatest) {
  std::random_device random;
  return std::uniform_int_distribution<int64_t>(least, greatest)(random);
}

// Returns a number for a piece or a row that no server has used. Each process counts up from a
// random start, so replicas need not coordinate, and each process adds to an index at one place.
// Migrations use the numbers under 2^48.
inline int64_t NewToken() {
  static std::atomic<int64_t> next = RandomId(int64_t{1} << 48, int64_t{1} << 62);
  return next++;
}

}  // namespace calibrant
