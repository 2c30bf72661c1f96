// How far a tensor in memory may be behind a store that other servers change.
#pragma once

#include <algorithm>
#include <chrono>

#include "server/tensors/batch.h"

namespace calibrant {

// A tensor in memory is fresh enough if it was compared with the store at this time or later.
using Freshness = std::chrono::steady_clock::time_point;

inline Freshness FreshNow() { return std::chrono::steady_clock::now(); }

// A stale tensor cannot cause a wrong count: its commit fails, and the batch is sent again.
inline Freshness FreshEnoughToAppend() { return FreshNow() - std::chrono::seconds(10); }

inline Freshness FreshEnoughFor(const BatchHeader& header) {
  if (header.chunked) return FreshNow();  // It would be costly to send again.
  if (!header.quantize) return FreshEnoughToAppend();
  // Together with the delay of a commit, this lets a range miss less than the last second of other
  // servers' batches.
  return std::max(FreshNow() - std::chrono::milliseconds(700), header.sees_writes_before);
}

}  // namespace calibrant
