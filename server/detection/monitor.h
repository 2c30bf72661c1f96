// A monitor follows one tensor's steps, source by source. A source is one set of a client's labels.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/description.h"
#include "server/detection/step_history.h"
#include "server/detection/track.h"

namespace calibrant {

// The little that a monitor needs to know of one batch.
struct BatchReport {
  const Labels& labels;
  Time time;
  int64_t step = 0;
  // Whether the client gave the step, which then means the same to all sources.
  bool is_numbered = false;
  Moments values;
  std::optional<BatchProfile> profile;
};

// A monitor's state depends only on its BatchReports and their order. So every replica that reads a
// tensor's edits finds the same symptoms, and a snapshot or a restore carries the symptoms along.
// Not thread-safe.
class Monitor {
 public:
  // Past either limit, the least recently seen sources are forgotten.
  static constexpr size_t kMaxSources = 16'384;
  static constexpr size_t kMaxLabelBytes = 1 << 20;  // Of all sources.

  struct State {
    Tracks tracks;
    SymptomLog symptoms;
    StepHistory history;  // Of numbered steps.
    // A review compares the sources with each other.
    int64_t reports_until_review = 0;

    // When the run last went back to an earlier step. A symptom from before that time is never the
    // cause of one after it.
    Time attempt;
    Time last_seen;
  };

  Monitor() = default;
  explicit Monitor(State state) : state_(std::move(state)) {}

  void Add(const BatchReport& report, const Description& description);

  // Returns the logged symptoms, and those that comparing the sources now would add.
  std::vector<Symptom> Symptoms(const Description& description) const;

  // Returns how many steps lie between the two newest steps in the history, or 1 if it has only
  // one. Returns none unless the clients number their steps.
  std::optional<int64_t> Stride() const;

  bool has_numbered_steps() const { return !state_.history.points().empty(); }
  const State& state() const { return state_; }

 private:
  Track& FollowSource(const BatchReport& report);
  void AddToTrack(const BatchReport& report, const Spread& values, const Description& description);
  void CompareSources(const Description& description, SymptomLog& log) const;
  void Review(const Description& description);
  void ForgetOldSources();

  State state_;
};

}  // namespace calibrant
