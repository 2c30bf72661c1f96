// How --max-memory-bytes is shared out.
#pragma once

#include <cstdint>

namespace calibrant {

// The shares are fixed, so that none can wait for another. They add up to the budget, and reads
// come on top: most of what a read holds is in the cache too.
struct MemoryBudget {
  int64_t bytes = int64_t{8} << 30;

  // Whole tensors, merges and replies. Calls wait for it.
  int64_t held_bytes() const { return bytes / 2; }

  // Tensors' statistics. The least recently used make room. One tensor's may fill it.
  int64_t cache_bytes() const { return bytes / 4; }

  // The dashboard's rows and sources. What does not fit is left out.
  int64_t survey_bytes() const { return bytes / 8; }

  // Streams' messages, in equal parts.
  int64_t queue_bytes() const { return bytes / 16; }

  // Edits that await a commit. Writers wait for that commit.
  int64_t journal_bytes() const { return bytes / 16; }

  // Large reads and folds that are under way. They wait for it, and a larger one runs alone.
  int64_t read_bytes() const { return bytes / 8; }
};

}  // namespace calibrant
