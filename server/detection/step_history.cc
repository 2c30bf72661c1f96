#include "server/detection/step_history.h"

#include <algorithm>
#include <utility>

namespace calibrant {

void StepPoint::Merge(const StepPoint& other) {
  step = std::min(step, other.step);
  last_step = std::max(last_step, other.last_step);
  values.Merge(other.values);
  non_finite_count += other.non_finite_count;
  profiled_count += other.profiled_count;
  if (other.profiled_count > 0) profile.Blend(other.profile, other.profiled_count / profiled_count);
}

void StepHistory::Add(const StepPoint& point, const SymptomLog& symptoms) {
  const auto place = std::ranges::lower_bound(points_, point.step, {}, &StepPoint::last_step);
  if (place != points_.end() && place->step <= point.step) return place->Merge(point);
  points_.insert(place, point);
  if (points_.size() > kMaxPoints) Coarsen(symptoms.landmarks());
}

void StepHistory::Coarsen(const Landmarks& landmarks) {
  const int64_t first_new = points_[points_.size() - kNewestPoints].step;
  const auto may_share = [&](const StepPoint& point) {
    return point.step < first_new &&
           (point.step != point.last_step || !landmarks.IsNear(point.step));
  };
  // By the last shift, all steps lie in one row.
  for (int shift = 0; std::cmp_greater(std::ranges::count_if(points_, may_share), kSharedPoints);
       ++shift) {
    auto kept = points_.begin();
    for (auto next = kept + 1; next != points_.end(); ++next) {
      if (kept->step >> shift == next->step >> shift && may_share(*kept) && may_share(*next)) {
        kept->Merge(*next);
      } else {
        *++kept = *next;
      }
    }
    points_.erase(kept + 1, points_.end());
  }
}

}  // namespace calibrant
