// Keeps one name's trace.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/trace.h"
#include "kernels/summary/moments.h"
#include "kernels/summary/window.h"

namespace calibrant {

// Who is sending, and when it arrives.
struct Arrival {
  std::shared_ptr<const Labels> labels;  // Null for none.
  Time time;
};

// It is stored in two rows beside the window's. The newest point of history goes with the origins,
// so that the rest is written only when a point is added. Not thread-safe.
class Tracer {
 public:
  static constexpr int64_t kTraceStep = -2;
  static constexpr int64_t kHistoryStep = -3;
  static constexpr size_t kMaxPoints = 256;

  explicit Tracer(Time first_seen) { trace_.first_seen = first_seen; }

  // Takes its own rows out of `rows`.
  static absl::StatusOr<Tracer> FromRows(std::vector<Window::Row>& rows);

  void Add(const Arrival& arrival, int64_t step, const Moments& values);

  Trace Read() const;
  int64_t Bytes() const;

  // Appends the rows that have changed since the last call.
  void TakeChanges(std::vector<Window::Row>& rows);

 private:
  void AddToHistory(const HistoryPoint& point);

  Trace trace_;                      // With only the newest point.
  std::vector<HistoryPoint> older_;  // Oldest first.
  bool older_changed_ = false;
};

}  // namespace calibrant
