// How far a tensor in memory may be behind a store that other servers change.
#pragma once

#include <algorithm>
#include <chrono>

#include "server/tensors/batch.h"

namespace calibrant {

// The earliest time at which the tensor may last have been compared with the store.
using Freshness = std::chrono::steady_clock::time_point;

inline Freshness FreshNow() { return std::chrono::steady_clock::now(); }

// A stale tensor makes no wrong count: its commit fails, and the batch is sent again.
inline Freshness FreshEnoughToAppend() { return FreshNow() - std::chrono::seconds(10); }

inline Freshness FreshEnoughFor(const BatchHeader& header) {
  if (header.chunked) return FreshNow();  // It would be costly to send again.
  if (!header.quantize) return FreshEnoughToAppend();
  // With the commit's own delay, a range misses less than other servers' last second.
  return std::max(FreshNow() - std::chrono::milliseconds(700), header.sees_writes_before);
}

}  // namespace calibrant
