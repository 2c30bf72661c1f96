// What has looked wrong in one tensor.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/incident.h"

namespace calibrant {

// What was seen, and what its value means. The numbers are stored.
enum class Evidence {
  kNonFinite = 1,  // How many values.
  kSize,           // The root mean square, over its usual.
  kPeak,           // The greatest magnitude, over its usual.
  kConstant,       // The one value.
  kFaded,          // The standard deviation, over its usual.
  kOtherSpread,    // The standard deviation, over that of the other sources. It may be 0.
  kOtherMean,      // The mean's distance from theirs, in their standard deviations.
  kGrowth,         // The root mean square, over what it was a while ago.
  kLast = kGrowth
};

struct Finding {
  IncidentKind kind() const;

  // Words that follow the tensor's name.
  std::string ToString() const;

  bool operator==(const Finding&) const = default;

  Evidence sign = Evidence::kNonFinite;
  double value = 0;
  bool is_doubtful = false;  // A healthy run may show it, so it counts only by what follows.
};

// Findings of one kind in a row of steps. All but `last_step` is of the first.
struct Symptom {
  Finding finding;
  int64_t step = 0;
  int64_t last_step = 0;
  Labels labels;
  int64_t source_count = 1;
  Time time;
  Time attempt;  // As its source's track had it.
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

  // Joins it with those that it overlaps, of which the earliest stays the first. A full log
  // forgets a doubtful symptom, or else joins two that are alike and near, so that what has
  // followed from the second is not taken for a cause.
  void Add(Symptom symptom);

  // Where the first few and the last few began.
  Landmarks landmarks() const;

  const std::vector<Symptom>& all() const { return symptoms_; }

 private:
  void MakeRoom();

  std::vector<Symptom> symptoms_;
};

}  // namespace calibrant
