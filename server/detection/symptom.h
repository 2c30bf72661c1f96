// What has looked wrong in one tensor.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/incident.h"

namespace calibrant {

// What was seen. Each comment says what Finding::value then holds. The store holds these numbers,
// so they must not change.
enum class Evidence {
  kNonFinite = 1,  // The number of NaN and infinite values.
  kSize,           // The root mean square, divided by its usual value.
  kPeak,           // The greatest magnitude, divided by its usual value.
  kConstant,       // The constant that all the values equal.
  kFaded,          // The standard deviation, divided by its usual value.
  kOtherSpread,    // The standard deviation, divided by that of the other sources. It may be 0.
  kOtherMean,  // The mean's distance from the other sources' mean, in their standard deviations.
  kGrowth,     // The root mean square, divided by what it was a while ago.
  kLast = kGrowth
};

struct Finding {
  IncidentKind kind() const;

  // Words that follow the tensor's name.
  std::string ToString() const;

  bool operator==(const Finding&) const = default;

  Evidence evidence = Evidence::kNonFinite;
  double value = 0;
  bool is_doubtful = false;  // A healthy run may show it too, so it counts only if more follows.
};

// A symptom is the findings of one kind in consecutive steps. Every field but `last_step` describes
// the first finding.
struct Symptom {
  Finding finding;
  int64_t step = 0;
  int64_t last_step = 0;
  Labels labels;
  int64_t source_count = 1;
  Time time;
  Time attempt;  // The Track::attempt of its source at that time.
};

// The steps that are kept in full, because a symptom began near them.
class Landmarks {
 public:
  static constexpr int64_t kReach = 8;

  explicit Landmarks(std::vector<int64_t> steps) : steps_(std::move(steps)) {}

  bool IsNear(int64_t step) const;

 private:
  std::vector<int64_t> steps_;
};

// One tensor's symptoms, of all its sources, in the order of their steps.
class SymptomLog {
 public:
  static constexpr size_t kMaxSymptoms = 64;

  SymptomLog() = default;
  explicit SymptomLog(std::vector<Symptom> symptoms) : symptoms_(std::move(symptoms)) {}

  // Adds a symptom, and joins it with the symptoms that it overlaps; the earliest of them stays the
  // first. A full log forgets a doubtful symptom, or else joins two that are alike and near.
  // Joining keeps what followed from the second symptom from being taken for a cause.
  void Add(Symptom symptom);

  // Returns the steps at which the first few and the last few symptoms began.
  Landmarks landmarks() const;

  const std::vector<Symptom>& all() const { return symptoms_; }

 private:
  void MakeRoom();

  std::vector<Symptom> symptoms_;
};

}  // namespace calibrant
