// Follows one tensor's steps, source by source.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/description.h"
#include "server/detection/step_history.h"
#include "server/detection/track.h"

namespace calibrant {

// One batch, as little of it as a monitor needs.
struct BatchReport {
  const Labels& labels;
  Time time;
  int64_t step = 0;
  bool is_numbered = false;  // Its client gave the step, which thus means the same to all sources.
  Moments values;
  std::optional<BatchProfile> profile;
};

// Its state follows from its reports and their order alone. So every replica that reads a tensor's
// edits finds the same symptoms, and a snapshot or a restore takes them along. Not thread-safe.
class Monitor {
 public:
  // Past either, the least recently seen are forgotten.
  static constexpr size_t kMaxSources = 16'384;
  static constexpr size_t kMaxLabelBytes = 1 << 20;  // Of all sources.

  struct State {
    Tracks tracks;
    SymptomLog symptoms;
    StepHistory history;  // Of numbered steps.
    int64_t reports_until_review = 0;

    // When the run last went back to an earlier step. Symptoms from before explain none since.
    Time attempt;
    Time last_seen;
  };

  Monitor() = default;
  explicit Monitor(State state) : state_(std::move(state)) {}

  void Add(const BatchReport& report, const Description& description);

  // With those that the next review would find.
  std::vector<Symptom> Symptoms(const Description& description) const;

  // The steps from one report to a source's next, lately. None unless the steps are numbered.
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
