// How --max-memory-bytes is shared out.
#pragma once

#include <cstdint>

namespace calibrant {

// The shares are fixed, so that no use of memory can wait for another. All but read_bytes add up to
// the budget. Reads come on top, because most of what a read holds also counts in the cache.
struct MemoryBudget {
  int64_t bytes = int64_t{8} << 30;

  // For whole batches, merges and replies. A call waits while this share is full.
  int64_t held_bytes() const { return bytes / 2; }

  // For tensors' statistics. The least recently used are evicted. One tensor may fill the share.
  int64_t cache_bytes() const { return bytes / 4; }

  // For the dashboard's rows and sources. What does not fit is left out.
  int64_t survey_bytes() const { return bytes / 8; }

  // For the messages that streams have queued. Each stream gets an equal part.
  int64_t queue_bytes() const { return bytes / 16; }

  // For edits that await a commit. While this share is full, writers wait for the commit.
  int64_t journal_bytes() const { return bytes / 16; }

  // For large reads and folds that are under way. They wait while this share is full, and one that
  // is larger than the share runs alone.
  int64_t read_bytes() const { return bytes / 8; }
};

}  // namespace calibrant
