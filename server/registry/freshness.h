// How far a cached name may be behind a store that other servers change.
#pragma once

#include <algorithm>
#include <chrono>

#include "server/registry/batch.h"

namespace calibrant {

// The earliest times at which the name may last have been compared with the store.
struct Freshness {
  using Clock = std::chrono::steady_clock;

  static Freshness Now() { return {Clock::now(), Clock::now()}; }

  // A stale name makes no wrong count: its commit fails, and the batch is sent again. So only a
  // range needs recent contents, and only a batch that is long on its way needs a sure identity.
  static Freshness For(const BatchHeader& header) {
    using std::chrono_literals::operator""ms;
    const Clock::time_point now = Clock::now();
    // With the commit's own delay, a range misses less than other servers' last second.
    return {header.chunked ? now : now - 10'000ms,
            header.quantize ? std::max(now - 700ms, header.sees_writes_before)
                            : Clock::time_point::min()};
  }

  Clock::time_point identity;  // That it has not been deleted or restored.
  Clock::time_point contents;
};

}  // namespace calibrant
