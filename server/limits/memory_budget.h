// How --max-memory-bytes is shared out.
#pragma once

#include <cstdint>

namespace calibrant {

// The shares are fixed, so that none can wait for another.
struct MemoryBudget {
  int64_t bytes = int64_t{8} << 30;

  // Whole tensors, merges and replies. Calls wait for it.
  int64_t held_bytes() const { return bytes / 2; }

  // Names' summaries. The least recently used make room.
  int64_t cache_bytes() const { return bytes / 8 * 3; }

  // Streams' messages, in equal parts.
  int64_t queue_bytes() const { return bytes / 8; }
};

}  // namespace calibrant
