// One tensor's values, step by step.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "server/detection/spread.h"
#include "server/detection/symptom.h"

namespace calibrant {

// The values of all sources, in the steps from `step` to `last_step`.
struct StepPoint {
  // The extremes and the counts stay exact, so a spike survives any number of merges.
  void Merge(const StepPoint& other);

  bool operator==(const StepPoint&) const = default;

  int64_t step = 0;
  int64_t last_step = 0;
  Spread values;
  double non_finite_count = 0;
  BatchProfile profile;  // The mean of its batches' profiles, weighted by their numbers of values.
  float profiled_count = 0;  // How many values `profile` stands for.
};

// The newest steps, and the steps near the start of a symptom, have a point each. Older steps share
// points, each of which covers a number of steps that is a power of two.
class StepHistory {
 public:
  static constexpr size_t kNewestPoints = 128;
  static constexpr size_t kSharedPoints = 128;
  static constexpr size_t kMaxPoints = 448;  // With those near landmarks, and some room to grow.

  StepHistory() = default;
  explicit StepHistory(std::vector<StepPoint> points) : points_(std::move(points)) {}

  // `point` must cover a single step.
  void Add(const StepPoint& point, const SymptomLog& symptoms);

  // Oldest first.
  const std::vector<StepPoint>& points() const { return points_; }

 private:
  void Coarsen(const Landmarks& landmarks);

  std::vector<StepPoint> points_;
};

}  // namespace calibrant
