// A bounded map from step to summary.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/summary/digest.h"
#include "kernels/summary/summary.h"
#include "kernels/summary/window_spec.h"

namespace calibrant {

// The most values that a window counts. Two such counts can be added without overflow.
inline constexpr int64_t kMaxWindowValues = (int64_t{1} << 62) - 1;

// Keeps its newest steps open to more data: n of them under last(n), and
// kOpenDecaySteps under decay, which folds older ones into a weighted tail. A
// window over everything files all data under step 0. Not thread-safe.
class Window {
 public:
  static constexpr int kOpenDecaySteps = 8;
  static constexpr int64_t kTailStep = -1;

  // The unit of storage: an open step or the tail, encoded.
  struct Row {
    int64_t step = 0;
    std::string data;
  };

  struct Changes {
    std::vector<Row> rows;    // To insert or replace.
    int64_t oldest_step = 0;  // Rows from step 0 up to, not including, this one are gone.
  };

  explicit Window(WindowSpec spec = {}) : spec_(spec) {}

  static absl::StatusOr<Window> FromRows(WindowSpec spec, std::span<const Row> rows);

  // Whether all that it holds is shaped like Summary::Empty(channel_count, mode).
  bool HasForm(int64_t channel_count, HistogramMode mode) const;

  // Whether `step` is older than every open step, with no room for another.
  bool IsLate(int64_t step) const;

  // Checks that it stays within kMaxWindowValues if `summary` is added.
  absl::Status CheckRoomFor(const Summary& summary) const;

  // `step` is not negative and not late. All summaries have the same form.
  void Add(int64_t step, Summary summary);

  Digest Read(bool with_histograms) const;

  // Roughly, in memory.
  int64_t Bytes() const;

  // What has changed since the last call, or since FromRows.
  Changes TakeChanges();

 private:
  size_t Capacity() const;
  double Weight(int64_t step, int64_t newest) const;
  void CloseOldestStep();

  WindowSpec spec_;
  std::map<int64_t, Summary> open_;
  Digest tail_;              // Weighted as seen from the oldest open step.
  int64_t value_count_ = 0;  // Of all kinds, in the open steps and the tail.
  std::set<int64_t> changed_;
};

}  // namespace calibrant
