#include "server/http/fleet_json.h"

namespace calibrant {
namespace {

Json OriginJson(const std::optional<Origin>& origin) {
  if (!origin) return {};
  return {{"labels", origin->labels}, {"step", origin->step}, {"time", JsonOf(origin->time)}};
}

Json PointJson(const HistoryPoint& point) {
  const auto if_any = [&](float value) { return point.count > 0 ? Json(value) : Json(); };
  return {{"time", JsonOf(point.time)}, {"step", point.step},
          {"count", point.count},       {"non_finite_count", point.non_finite_count},
          {"min", if_any(point.min)},   {"max", if_any(point.max)},
          {"mean", if_any(point.mean)}, {"std", if_any(point.std)}};
}

}  // namespace

Json JsonOf(const Trace& trace) {
  Json history = Json::array();
  for (const HistoryPoint& point : trace.history) history.push_back(PointJson(point));
  return {{"min", trace.min_origin ? Json(trace.min) : Json()},
          {"max", trace.max_origin ? Json(trace.max) : Json()},
          {"min_origin", OriginJson(trace.min_origin)},
          {"max_origin", OriginJson(trace.max_origin)},
          {"non_finite_origin", OriginJson(trace.non_finite_origin)},
          {"history", std::move(history)}};
}

Json JsonOf(const StepPoint& point) {
  const Spread& values = point.values;
  const auto if_any = [&](float value) { return values.count > 0 ? Json(value) : Json(); };
  const bool has_profile = point.profiled_count > 0;
  return {{"step", point.step},
          {"last_step", point.last_step},
          {"non_finite_count", point.non_finite_count},
          {"min", if_any(values.min)},
          {"max", if_any(values.max)},
          {"mean", if_any(values.mean)},
          {"std", if_any(values.std)},
          {"zero_share", has_profile ? Json(point.profile.zero_share) : Json()},
          {"quantiles", has_profile ? Json(point.profile.quantiles) : Json()}};
}

Json JsonOf(const Diagnosis& diagnosis) {
  Json json = JsonOf(diagnosis.incident);
  json["scope"] = ScopeOf(diagnosis.run);
  return json;
}

Json JsonOf(const Diagnosis::Follower& follower) {
  return {{"kind", NameOf(follower.kind)},
          {"name", follower.name},
          {"step", follower.step},
          {"finding", follower.finding}};
}

Json JsonOf(const TensorHealth& row) {
  Json kinds = Json::array();
  for (const Problem& problem : row.problems) kinds.push_back(NameOf(problem.kind));
  return {{"name", row.name},
          {"role", row.role ? Json(NameOf(*row.role)) : Json()},
          {"count", row.count},
          {"min", OrNull(row.min)},
          {"max", OrNull(row.max)},
          {"mean", OrNull(row.mean)},
          {"std", OrNull(row.std)},
          {"range_min", OrNull(row.range_min)},
          {"range_max", OrNull(row.range_max)},
          {"sqnr_db", OrNull(row.sqnr_db)},
          {"clipped_fraction", OrNull(row.clipped_fraction)},
          {"drift", OrNull(row.drift)},
          {"drift_from_moments", row.drift_from_moments},
          {"damage", OrNull(row.damage)},
          {"estimated_damage", OrNull(row.estimated_damage)},
          {"token_count", OrNull(row.token_count)},
          {"non_finite_count", row.non_finite_count},
          {"late_count", row.late_count},
          {"last_step", OrNull(row.last_step)},
          {"last_seen", JsonOf(row.last_seen)},
          {"problems", std::move(kinds)}};
}

Json JsonOf(const Problem& problem) {
  Json origin = OriginJson(problem.origin);
  if (problem.kind == ProblemKind::kQuietSource) origin["step"] = nullptr;
  return {{"kind", NameOf(problem.kind)},
          {"scope", ScopeOf(problem.top_prefix)},
          {"name", TextOrNull(problem.name)},
          {"value", OrNull(problem.value)},
          {"snapshot", TextOrNull(problem.snapshot)},
          {"from_moments", problem.from_moments},
          {"origin", std::move(origin)}};
}

Json JsonOf(const Source& source) {
  return {{"labels", source.labels},
          {"batch_count", source.totals.batch_count},
          {"value_count", source.totals.value_count},
          {"non_finite_count", source.totals.non_finite_count},
          {"last_seen", JsonOf(source.totals.last_seen)},
          {"quiet", source.quiet}};
}

Json JsonOf(const SurveyedScope& scope) {
  const ScopeView::Totals& totals = scope.view->totals();
  return {{"scope", ScopeOf(scope.prefix)},
          {"tensor_count", scope.view->rows().size()},
          {"source_count", scope.sources.size()},
          {"values_per_second", OrNull(scope.values_per_second)},
          {"last_seen", JsonOf(totals.last_seen)},
          {"worst_sqnr_db", OrNull(totals.worst_sqnr_db)},
          {"worst_clipped_fraction", OrNull(totals.worst_clipped_fraction)},
          {"worst_drift", OrNull(totals.worst_drift)},
          {"has_damage", totals.has_measured_damage || totals.has_estimated_damage},
          {"has_steps", totals.has_steps},
          {"incident_count", scope.view->incidents().size()},
          {"non_finite_count", totals.non_finite_count},
          {"problem_count", scope.problem_count()}};
}

}  // namespace calibrant
