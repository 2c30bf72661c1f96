#include "server/state/tracer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/summary/window.h"

namespace calibrant {
namespace {

// The first steps each get a point. After them, a point lasts so long at least.
constexpr size_t kEagerPoints = 32;
constexpr std::chrono::seconds kPointTime(10);

Moments MomentsOf(const HistoryPoint& point) {
  if (point.count == 0) return {{.nan_count = point.non_finite_count}};
  const double variance = double{point.std} * point.std;
  return {{.count = point.count, .nan_count = point.non_finite_count},
          point.min,
          point.max,
          point.mean,
          variance * static_cast<double>(point.count)};
}

HistoryPoint PointOf(Time time, int64_t step, const Moments& values) {
  HistoryPoint point = {time, step, values.count, values.nan_count + values.inf_count};
  if (values.count == 0) return point;
  point.min = values.min;
  point.max = values.max;
  point.mean = static_cast<float>(values.mean);
  point.std = static_cast<float>(std::sqrt(values.m2 / static_cast<double>(values.count)));
  return point;
}

HistoryPoint Joined(const HistoryPoint& earlier, const HistoryPoint& later) {
  Moments values = MomentsOf(earlier);
  values.Merge(MomentsOf(later));
  // A window forgets and the history does not, so only here can counts grow without end.
  if (values.count > kMaxWindowValues) {
    values.m2 *= static_cast<double>(kMaxWindowValues) / static_cast<double>(values.count);
    values.count = kMaxWindowValues;
  }
  values.nan_count = std::min(values.nan_count, kMaxWindowValues);
  return PointOf(std::max(earlier.time, later.time), std::max(earlier.step, later.step), values);
}

// Joins the two neighbours that span the least time for their age.
void Thin(std::vector<HistoryPoint>& points, Time now) {
  const auto cost = [&](size_t i) {
    return std::chrono::duration<double>(points[i + 1].time - points[i - 1].time) /
           (now - points[i + 1].time + kPointTime);
  };
  size_t best = 1;
  for (size_t i = 2; i + 1 < points.size(); ++i) best = cost(i) < cost(best) ? i : best;
  points[best + 1] = Joined(points[best], points[best + 1]);
  points.erase(points.begin() + static_cast<ptrdiff_t>(best));
}

}  // namespace

Tracer::Tracer(Trace trace) : trace_(std::move(trace)), older_(std::exchange(trace_.history, {})) {
  if (older_.empty()) return;
  trace_.history = {older_.back()};
  older_.pop_back();
}

void Tracer::Add(const Arrival& arrival, int64_t step, const Moments& values) {
  const auto origin = [&] {
    return Origin{arrival.labels ? *arrival.labels : Labels(), step, arrival.time};
  };
  if (values.count > 0 && (!trace_.min_origin || values.min < trace_.min)) {
    trace_.min = values.min;
    trace_.min_origin = origin();
  }
  if (values.count > 0 && (!trace_.max_origin || values.max > trace_.max)) {
    trace_.max = values.max;
    trace_.max_origin = origin();
  }
  if (values.nan_count + values.inf_count > 0 && !trace_.non_finite_origin)
    trace_.non_finite_origin = origin();
  trace_.last_seen = std::max(trace_.last_seen.value_or(arrival.time), arrival.time);
  AddToHistory(PointOf(*trace_.last_seen, step, values));
}

void Tracer::AddToHistory(const HistoryPoint& point) {
  if (trace_.history.empty()) return trace_.history.push_back(point);
  HistoryPoint& newest = trace_.history.back();
  const bool is_due = older_.size() < kEagerPoints
                          ? point.step > newest.step || point.time - newest.time >= kPointTime
                          : newest.time - older_.back().time >= kPointTime ||
                                point.time - newest.time >= kPointTime;
  if (!is_due) {
    newest = Joined(newest, point);
    return;
  }
  older_.push_back(std::exchange(newest, point));
  if (older_.size() >= kMaxPoints) Thin(older_, point.time);
}

Trace Tracer::Read() const {
  Trace trace = trace_;
  trace.history.insert(trace.history.begin(), older_.begin(), older_.end());
  return trace;
}

int64_t Tracer::Bytes() const {
  constexpr int64_t kOriginsBytes = 1024;
  return kOriginsBytes + static_cast<int64_t>(older_.capacity() * sizeof(HistoryPoint));
}

}  // namespace calibrant
