#include "server/http/incident_api.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "server/access/authorize.h"
#include "server/http/heat_maps.h"

namespace calibrant {
namespace {

constexpr int64_t kAnyStep = std::numeric_limits<int64_t>::max();

std::vector<Symptom> SymptomsOf(const LoadedTensor& tensor) {
  return tensor.monitor->Symptoms(tensor.outline.record().settings.description);
}

// A link stays good when a late report takes its incident's place.
const Diagnosis* FindLinked(const std::vector<Diagnosis>& all, std::string_view run,
                            std::string_view name, int64_t step) {
  const Diagnosis* covering = nullptr;
  for (const Diagnosis& each : all) {
    const Incident& incident = each.incident;
    if (each.run != run || step < incident.step || step > incident.last_step) continue;
    if (incident.step == step && KeyOf(incident.name) == KeyOf(name)) return &each;
    covering = &each;
  }
  return covering;
}

// In the order of execution, but with the weights last, since those change least.
std::vector<const TensorHealth*> RowsWithSteps(const ScopeView& view) {
  if (!view.totals().has_steps) return {};
  std::vector<const TensorHealth*> rows =
      view.Page(SortColumn::kOrder, false, 0, view.rows().size());
  std::erase_if(rows, [](const TensorHealth* row) { return !row->has_steps; });
  std::ranges::stable_partition(rows,
                                [](const TensorHealth* row) { return row->role != Role::kWeight; });
  return rows;
}

}  // namespace

absl::StatusOr<Json> ListIncidents(const ApiCall& call) {
  const std::string scope = call.query.Text("scope");
  RETURN_IF_ERROR(ListsScope(call.rights, scope));
  ASSIGN_OR_RETURN(const Paging paging, PagingOf(call.query));
  ASSIGN_OR_RETURN(const auto all, call.queries.Incidents(scope, call.rights, call.pace));
  return Json{{"time", Now()}, {"incident_count", all.size()}, {"incidents", ListOf(all, paging)}};
}

absl::StatusOr<Json> IncidentPage(const ApiCall& call) {
  const std::string name = call.query.Text("name");
  const std::string label = TensorLabel(name);
  RETURN_IF_ERROR(Annotate(call.rights.CheckRead(name), label));
  ASSIGN_OR_RETURN(const int64_t step, call.query.Number("step", 0, kAnyStep));
  ASSIGN_OR_RETURN(const TensorRecord record,
                   Annotate(call.queries.ReadRecord(name, "", call.pace), label));
  const std::string run(RunOf(record.name, record.settings.description));
  ASSIGN_OR_RETURN(const auto all, call.queries.Incidents(run, call.rights, call.pace));

  absl::Status none = NotFound("{}: it has no incident at step {}", label, step);
  const Diagnosis* found = FindLinked(all, run, name, step);
  if (found == nullptr) return none;
  ASSIGN_OR_RETURN(const auto first,
                   call.queries.ReadMonitor(KeyOf(found->incident.name), call.pace));
  if (!first) return none;
  return Json{{"time", Now()},
              {"incident", JsonOf(*found)},
              {"followers", ListOf(found->followers)},
              {"sources", MapOfSources(*first->monitor, SymptomsOf(*first), found->incident)}};
}

absl::StatusOr<Json> LayersByStep(const ApiCall& call) {
  const std::string path = call.query.Text("scope");
  RETURN_IF_ERROR(ReadsScope(call.rights, path));
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(path));
  ASSIGN_OR_RETURN(Paging paging, PagingOf(call.query));
  ASSIGN_OR_RETURN(const int64_t first, call.query.Number("from", 0, kAnyStep));
  ASSIGN_OR_RETURN(const int64_t last, call.query.Number("to", kAnyStep, kAnyStep));

  const auto scope = call.survey.Find(prefix, call.rights);
  const auto rows =
      scope != nullptr ? RowsWithSteps(*scope->view) : std::vector<const TensorHealth*>();
  const auto shown = std::ranges::find(rows, call.query.Text("showing"), &TensorHealth::name);
  if (shown != rows.end() && paging.limit > 0)
    paging.offset = (shown - rows.begin()) / paging.limit * paging.limit;
  std::vector<LayerSteps> layers;
  for (size_t i = paging.offset; i < std::min(rows.size(), paging.offset + paging.limit); ++i) {
    ASSIGN_OR_RETURN(const auto tensor, call.queries.ReadMonitor(rows[i]->stored.key, call.pace));
    if (tensor)
      layers.push_back(
          {rows[i]->name, tensor->monitor->state().history.points(), SymptomsOf(*tensor)});
  }
  Json map = MapOfLayers(layers, {first, last});
  map["offset"] = paging.offset;
  map["layer_count"] = rows.size();
  return map;
}

}  // namespace calibrant
