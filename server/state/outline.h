// The small half of a tensor's state. The large half is the Contents.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "absl/status/status.h"
#include "server/state/edit.h"
#include "server/state/record.h"

namespace calibrant {

// A tensor's record, and how many values each step of its window has. That is enough to accept or
// refuse a batch, so observing never loads a tensor's summaries, however large they are.
class Outline {
 public:
  struct StepCounts {
    std::map<int64_t, Counts> open;
    Counts tail;  // The counts of the closed steps, for a decay window.
  };

  // What became of an edit's values.
  struct Placement {
    std::optional<int64_t> step;  // None if the edit has no values, or they were left out.
    bool late = false;
  };

  Outline(TensorRecord record, Time create_time, StepCounts steps = {}, int64_t kept_token = 0);

  const TensorRecord& record() const { return record_; }
  Time create_time() const { return create_time_; }
  const StepCounts& steps() const { return steps_; }

  // The token of the piece that holds the newest batch for keep_last, or 0.
  int64_t kept_token() const { return kept_token_; }

  // The counts of the whole window.
  const Counts& counts() const { return counts_; }

  Placement Apply(const Edit& edit);

  // Checks that the window can take the `added` values, and still fit in `max_bytes` of memory.
  absl::Status CheckRoomFor(std::optional<int64_t> step, const Counts& added, int64_t channel_count,
                            int64_t max_bytes) const;

  // Whether the window would have a finite value after an edit with this step and these counts.
  bool WouldHaveData(std::optional<int64_t> step, const Counts& added) const;

  // Estimates from the counts how much memory the window's summaries take.
  int64_t WindowBytes() const;

  // Roughly what the outline itself takes.
  int64_t Bytes() const;

 private:
  int64_t StepFor(std::optional<int64_t> step) const;
  void AddCounts(int64_t step, const Counts& added);
  Outline After(std::optional<int64_t> step, const Counts& added, int64_t channel_count) const;

  TensorRecord record_;
  Time create_time_;
  StepCounts steps_;
  Counts counts_;
  int64_t kept_token_;
};

// What a summary of `value_count` values is likely to take in memory.
int64_t LikelySummaryBytes(HistogramMode mode, int64_t channel_count, int64_t value_count);

}  // namespace calibrant
