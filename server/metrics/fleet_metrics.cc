#include "server/metrics/fleet_metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>
#include <utility>

namespace calibrant {
namespace {

using Label = prometheus::ClientMetric::Label;

class Gauges {
 public:
  // A value that is unknown has no series.
  void Add(const std::string& name, const char* help, std::vector<Label> labels,
           std::optional<double> value) {
    if (!value) return;
    const std::string full_name = "calibrant_" + name;
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end())
      family = families_.insert(family, {full_name, help, prometheus::MetricType::Gauge});
    family->metric.push_back({.label = std::move(labels), .gauge = {*value}});
  }

  std::string Serialize() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

std::optional<double> SecondsOf(std::optional<Time> time) {
  return time ? std::optional(static_cast<double>(Seconds(*time))) : std::nullopt;
}

void AddScope(Gauges& gauges, const SurveyedScope& scope) {
  const auto add = [&](const char* name, const char* help, std::optional<double> value) {
    gauges.Add(std::string("scope_") + name, help, {{"scope", ScopeOf(scope.prefix)}}, value);
  };
  const ScopeView::Totals& totals = scope.view->totals();
  add("tensors", "Names in a top-level scope.", scope.view->rows().size());
  add("sources", "Its sources.", scope.sources.size());
  add("worst_sqnr_decibels", "Its names' lowest SQNR.", totals.worst_sqnr_db);
  add("worst_clipped_ratio", "Their highest clipped share.", totals.worst_clipped_fraction);
  add("worst_drift_ratio", "Their highest drift since the newest snapshot.", totals.worst_drift);
  add("non_finite_values", "NaN and infinities in their windows.", totals.non_finite_count);
  add("incidents", "Its incidents.", scope.view->incidents().size());
  add("last_seen_timestamp_seconds", "When any last had values.", SecondsOf(totals.last_seen));
}

void AddTensor(Gauges& gauges, const TensorHealth& row) {
  const auto add = [&](const char* name, const char* help, std::optional<double> value) {
    gauges.Add(std::string("tensor_") + name, help, {{"tensor", row.name}}, value);
  };
  add("sqnr_decibels", "A tensor's SQNR, by its own recipe.", row.sqnr_db);
  add("clipped_ratio", "Its clipped share.", row.clipped_fraction);
  add("drift_ratio", "Its drift since the newest snapshot.", row.drift);
  add("non_finite_values", "NaN and infinities in its window.", row.non_finite_count);
  add("last_seen_timestamp_seconds", "When it last had values.", SecondsOf(row.last_seen));
}

// A run that has repeated its steps may have had the same one twice.
void AddIncidents(Gauges& gauges, const Incidents& incidents) {
  std::map<std::vector<Label>, Time> times;
  for (const auto& each : incidents) {
    const Incident& incident = each->incident;
    Time& time = times[{{"scope", ScopeOf(TopPrefixOf(incident.name))},
                        {"tensor", incident.name},
                        {"kind", std::string(NameOf(incident.kind))},
                        {"step", std::to_string(incident.step)},
                        {"source", ToString(incident.labels)}}];
    time = std::max(time, incident.time);
  }
  for (const auto& [labels, time] : times) {
    gauges.Add("incident_timestamp_seconds", "When each of the latest incidents began.", labels,
               SecondsOf(time));
  }
}

}  // namespace

std::string SerializeFleetMetrics(const Survey& survey, const Rights& rights, SeriesCaps caps) {
  Gauges gauges;
  const auto overview = survey.OverviewFor(rights);
  for (size_t i = 0; i < std::min(overview->scopes.size(), caps.scopes); ++i)
    AddScope(gauges, *overview->scopes[i]);
  AddIncidents(gauges, overview->incidents);
  size_t tensors = 0;
  for (const TensorHealth* row : survey.with_metrics) {
    if (!rights.CanRead(row->name)) continue;
    if (++tensors > caps.tensors) break;
    AddTensor(gauges, *row);
  }
  for (const auto& [kind, capped] :
       {std::pair("scope", overview->scopes.size() > caps.scopes),
        std::pair("tensor", tensors > caps.tensors),
        std::pair("survey", survey.leaves_out_tensors || survey.leaves_out_sources)}) {
    gauges.Add("series_capped", "Whether a cap leaves series out.", {{"kind", kind}},
               capped ? 1 : 0);
  }
  gauges.Add("survey_timestamp_seconds", "When the survey that these come from began.", {},
             SecondsOf(survey.time));
  return gauges.Serialize();
}

}  // namespace calibrant
