// Keeps one tensor's trace.
#pragma once

#include <cstdint>
#include <vector>

#include "common/trace.h"
#include "kernels/summary/moments.h"
#include "server/state/edit.h"

namespace calibrant {

// Not thread-safe.
class Tracer {
 public:
  static constexpr size_t kMaxPoints = 256;

  // Goes on from what Read gave, or from a trace with only `first_seen`.
  explicit Tracer(Trace trace);

  void Add(const Arrival& arrival, int64_t step, const Moments& values);

  Trace Read() const;
  int64_t Bytes() const;

 private:
  void AddToHistory(const HistoryPoint& point);

  Trace trace_;                      // With only the newest point.
  std::vector<HistoryPoint> older_;  // Oldest first.
};

}  // namespace calibrant
