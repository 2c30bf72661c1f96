#include "server/http/api.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "server/access/authorize.h"
#include "server/exports/export.h"
#include "server/http/api_call.h"
#include "server/http/incident_api.h"
#include "server/queries/describe.h"

namespace calibrant {
namespace {

constexpr size_t kMaxSnapshots = 100;
constexpr size_t kMaxSources = 200;
constexpr size_t kMaxNamesToCompare = 2000;

// A channel is an outlier at this many times the median channel's magnitude.
constexpr float kOutlierFactor = 4;

absl::StatusOr<Json> FleetPage(const ApiCall& call) {
  ASSIGN_OR_RETURN(const Paging paging, PagingOf(call.query));
  const auto overview = call.survey.OverviewFor(call.rights);
  return Json{{"time", Now()},
              {"survey_time", JsonOf(call.survey.time)},
              {"tensor_count", overview->tensor_count},
              {"survey_is_partial", call.survey.leaves_out_tensors},
              {"scope_count", overview->scopes.size()},
              {"scopes", ListOf(overview->scopes, paging)},
              {"incident_count", overview->incident_count},
              {"incidents", ListOf(overview->incidents)},
              {"problem_count", overview->problem_count},
              {"problems", ListOf(overview->problems)}};
}

absl::StatusOr<Json> Search(const ApiCall& call) {
  ASSIGN_OR_RETURN(const Paging paging, PagingOf(call.query));
  const std::string wanted = call.query.Text("q");
  const auto overview = call.survey.OverviewFor(call.rights);
  const size_t enough = paging.offset + paging.limit + 1;
  std::vector<const TensorHealth*> found;
  for (const auto& scope : overview->scopes) {
    for (const auto& row : scope->view->rows()) {
      if (found.size() == enough) break;
      if (row->name.find(wanted) != std::string::npos) found.push_back(row.get());
    }
  }
  return Json{{"tensors", ListOf(found, paging)}, {"more", found.size() == enough}};
}

// Copies of the rows, with their drift against another snapshot than the survey's.
absl::StatusOr<ScopeView::Rows> Compared(const ApiCall& call,
                                         const std::vector<const TensorHealth*>& rows,
                                         const SnapshotRecord& snapshot) {
  ScopeView::Rows copies;
  for (const TensorHealth* row : rows) {
    auto copy = std::make_shared<TensorHealth>(*row);
    if (row->baseline_id != snapshot.id) {
      const auto comparison = call.queries.Compare(row->name, snapshot.snapshot.tag, call.pace);
      if (IsServersFault(comparison.status())) return comparison.status();
      copy->drift = comparison.ok() ? comparison->drift : std::nullopt;
      copy->drift_from_moments = comparison.ok() && comparison->from_moments;
    }
    copies.push_back(std::move(copy));
  }
  return copies;
}

absl::StatusOr<Json> RowsOf(const ApiCall& call, const ScopeView& view,
                            const std::vector<const SnapshotRecord*>& snapshots) {
  ASSIGN_OR_RETURN(const Paging paging, PagingOf(call.query));
  ASSIGN_OR_RETURN(const SortColumn column,
                   call.query.Choice<SortColumn>("sort", SortColumn::kOrder));
  ASSIGN_OR_RETURN(const int64_t descending, call.query.Number("descending", 0, 1));
  const auto page_of = [&](const ScopeView& each) {
    return each.Page(column, descending != 0, paging.offset, paging.limit);
  };
  const std::string tag = call.query.Text("snapshot");
  if (tag.empty()) return ListOf(page_of(view));
  const auto chosen =
      std::ranges::find(snapshots, tag, [](const auto* each) { return each->snapshot.tag; });
  if (chosen == snapshots.end()) return NotFound("no snapshot {} holds it", Printable(tag));

  const bool is_small = view.rows().size() <= kMaxNamesToCompare;
  if (column == SortColumn::kDrift && is_small) {
    const auto all = view.Page(SortColumn::kName, false, 0, kMaxNamesToCompare);
    ASSIGN_OR_RETURN(ScopeView::Rows rows, Compared(call, all, **chosen));
    return ListOf(page_of(ScopeView(std::move(rows))));
  }
  const auto is_baseline = [&](const auto& row) { return row->baseline_id == (*chosen)->id; };
  if (column == SortColumn::kDrift && !std::ranges::all_of(view.rows(), is_baseline)) {
    return InvalidArgument(
        "a scope of over {} tensors can be sorted by drift only against its newest snapshot; "
        "choose that snapshot, or a smaller scope",
        kMaxNamesToCompare);
  }
  ASSIGN_OR_RETURN(const ScopeView::Rows rows, Compared(call, page_of(view), **chosen));
  return ListOf(rows);
}

std::shared_ptr<const ScopeView> Matching(std::shared_ptr<const ScopeView> view,
                                          std::string_view prefix, std::string_view pattern) {
  if (pattern.empty()) return view;
  ScopeView::Rows rows;
  std::ranges::copy_if(view->rows(), std::back_inserter(rows), [&](const auto& row) {
    return Matches(std::string_view(row->name).substr(prefix.size()), pattern);
  });
  return std::make_shared<ScopeView>(std::move(rows));
}

absl::StatusOr<Json> ScopePage(const ApiCall& call) {
  const std::string path = call.query.Text("scope");
  RETURN_IF_ERROR(ReadsScope(call.rights, path));
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(path));
  const std::string label = "scope " + Printable(path);
  const auto scope = call.survey.Find(prefix, call.rights);
  if (scope == nullptr) return NotFound("{} holds no tensors, as of the last survey", label);

  std::vector<const SnapshotRecord*> snapshots;
  Json listed = Json::array();
  for (const SnapshotRecord& record : call.survey.snapshots) {
    if (!prefix.starts_with(record.prefix())) continue;
    snapshots.push_back(&record);
    const Snapshot& each = record.snapshot;
    if (listed.size() < kMaxSnapshots && call.rights.CanRead(record.prefix()))
      listed.push_back(
          {{"scope", each.scope}, {"tag", each.tag}, {"time", JsonOf(each.create_time)}});
  }
  Incidents incidents = scope->view->incidents();
  KeepLatest(incidents);
  const std::string pattern = call.query.Text("match");
  RETURN_IF_ERROR(Annotate(ValidateText(pattern), "match"));
  const auto matching = Matching(scope->view, prefix, pattern);
  ASSIGN_OR_RETURN(Json rows, Annotate(RowsOf(call, *matching, snapshots), label));
  return Json{{"time", Now()},
              {"survey_time", JsonOf(call.survey.time)},
              {"summary", JsonOf(*scope)},
              {"match_count", matching->rows().size()},
              {"tensors", std::move(rows)},
              {"incidents", ListOf(incidents)},
              {"problems", ListOf(scope->Problems())},
              {"snapshots", std::move(listed)},
              {"sources", ListOf(scope->sources, {0, kMaxSources})}};
}

std::vector<size_t> OutlierChannels(const Stats& stats) {
  if (!stats.channels) return {};
  const auto magnitude = [&](size_t i) {
    return std::max(std::abs(stats.channels->min[i]), std::abs(stats.channels->max[i]));
  };
  const size_t count = stats.channels->count.size();
  std::vector<float> live;
  for (size_t i = 0; i < count; ++i) {
    if (magnitude(i) > 0) live.push_back(magnitude(i));
  }
  if (live.empty()) return {};
  const auto median = live.begin() + (std::ssize(live) - 1) / 2;
  std::ranges::nth_element(live, median);
  std::vector<size_t> outliers;
  for (size_t i = 0; i < count; ++i) {
    if (magnitude(i) > kOutlierFactor * *median) outliers.push_back(i);
  }
  return outliers;
}

// A method that the name cannot serve is left out.
absl::StatusOr<Json> MethodsOf(Reading& reading, Recipe recipe, Pace& pace) {
  recipe.per_channel = false;
  recipe.min = recipe.max = {};
  Json methods = Json::array();
  if (recipe.HasBlocks()) return methods;  // Only trials can compare those.
  for (const auto& [method, name] : EnumNames<Method>::kAll) {
    recipe.method = method;
    if (!recipe.Validate().ok() || !CheckRecipe(recipe, reading.record).ok()) continue;
    ASSIGN_OR_RETURN(const Stats stats, Describe(reading, {recipe}, pace));
    if (!stats.range) continue;
    methods.push_back({{"method", name},
                       {"min", stats.range->min[0]},
                       {"max", stats.range->max[0]},
                       {"sqnr_db", OrNull(stats.sqnr_db)},
                       {"clipped_fraction", OrNull(stats.clipped_fraction)}});
  }
  return methods;
}

// Those of its run, as of the last survey.
Incidents IncidentsAround(const ApiCall& call, const Stats& stats) {
  const std::string run(RunOf(stats.name, stats.settings.description));
  const auto scope = call.rights.CanRead(run) ? call.survey.Find(run, call.rights) : nullptr;
  Incidents incidents = scope != nullptr ? scope->view->incidents() : Incidents();
  std::erase_if(incidents, [&](const auto& each) { return each->run != run; });
  return incidents;
}

absl::StatusOr<Json> TensorPage(const ApiCall& call) {
  const std::string name = call.query.Text("name");
  const std::string label = TensorLabel(name);
  RETURN_IF_ERROR(Annotate(call.rights.CheckRead(name), label));
  ASSIGN_OR_RETURN(const auto chosen, Annotate(call.query.ChosenRecipe(), label));
  ASSIGN_OR_RETURN(const auto quantiles, Annotate(call.query.Numbers("quantiles"), label));
  absl::StatusOr<Reading> reading =
      Annotate(call.queries.Read(name, "", {.histograms = true, .trace = true}, call.pace), label);
  RETURN_IF_ERROR(call.queries.WithSuggestions(reading.status(), name, call.rights));
  ASSIGN_OR_RETURN(
      const Stats stats,
      Annotate(Describe(*reading, {chosen, /*histogram=*/true, quantiles}, call.pace), label));
  ASSIGN_OR_RETURN(Json methods, Annotate(MethodsOf(*reading, stats.recipe, call.pace), label));
  ASSIGN_OR_RETURN(const auto stored, call.queries.ReadMonitor(KeyOf(name), call.pace));

  const std::shared_ptr<const TensorHealth> row = call.survey.FindRow(KeyOf(name));
  const std::optional<Bins>& bins = stats.histogram;
  return Json{
      {"time", Now()},
      {"stats", JsonOf(stats)},
      {"histogram", bins ? Json{{"values", bins->values}, {"counts", bins->counts}} : Json()},
      {"methods", std::move(methods)},
      {"outlier_channels", OutlierChannels(stats)},
      {"trace", JsonOf(*stats.trace)},
      {"steps", stored ? ListOf(stored->monitor->state().history.points()) : Json::array()},
      {"incidents", ListOf(IncidentsAround(call, stats))},
      {"row", row != nullptr ? JsonOf(*row) : Json()}};
}

std::string_view ExtensionOf(ExportFormat format) {
  if (format == ExportFormat::kJson || format == ExportFormat::kOnnxRuntime) return "json";
  if (format == ExportFormat::kImatrix) return "gguf";
  return format == ExportFormat::kTensorRt ? "cache" : "safetensors";
}

absl::StatusOr<HttpResponse> Download(const ApiCall& call) {
  RETURN_IF_ERROR(ReadsScope(call.rights, call.query.Text("scope")));
  ExportPlan plan = {.scope = call.query.Text("scope"),
                     .snapshot = call.query.Text("snapshot"),
                     .skip_missing = call.query.Text("missing") == "skip",
                     .tensorrt_version = call.query.Text("tensorrt_version")};
  if (!call.query.Text("levels").empty()) {
    ASSIGN_OR_RETURN(plan.levels, call.query.Choice<Levels>("levels", std::nullopt));
  }
  ASSIGN_OR_RETURN(plan.format, call.query.Choice<ExportFormat>("to", std::nullopt));
  ASSIGN_OR_RETURN(plan.recipe, call.query.ChosenRecipe());
  ASSIGN_OR_RETURN(ExportedFile file, Export(call.queries, plan, call.held_memory, call.pace));
  std::string stem = plan.scope.empty() ? "all" : plan.scope.substr(0, 100);
  std::ranges::replace_if(stem, std::not_fn(absl::ascii_isalnum), '_');
  if (const std::vector<std::string>& names = file.skipped_names; !names.empty()) {
    file.warnings.push_back(
        fmt::format("the export left out {}{}", Printable(names[0], 200),
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : ""));
  }
  return HttpResponse{200, std::move(file.data), "application/octet-stream",
                      fmt::format("{}.{}.{}", stem, NameOf(plan.format), ExtensionOf(plan.format)),
                      Json(file.warnings).dump(-1, ' ', /*ensure_ascii=*/true)};
}

HttpResponse Reply(const Json& json, unsigned status = 200) {
  return {status, json.dump(-1, ' ', false, Json::error_handler_t::replace), "application/json"};
}

HttpResponse Reply(HttpResponse response) { return response; }

unsigned HttpStatusOf(absl::StatusCode code) {
  using enum absl::StatusCode;
  if (code == kPermissionDenied) return 403;
  if (code == kNotFound) return 404;
  if (code == kUnavailable || code == kAborted) return 503;
  return code == kDataLoss || code == kInternal ? 500 : 400;
}

}  // namespace

void AddApi(Core& core, Quota& held_memory, const Surveyor& surveyor, HttpServer::Routes& routes) {
  const auto add = [&](const std::string& path, auto answer) {
    routes.pages["/api/v1/" + path] = [&core, &held_memory, &surveyor,
                                       answer](const HttpRequest& request) {
      const auto survey = surveyor.latest();
      Pace pace(core.slow_lane, request.is_cancelled);
      auto result =
          answer(ApiCall{core.queries, held_memory, pace, *survey, request.rights, Query(request)});
      if (result.ok()) return Reply(*std::move(result));
      return Reply({{"error", MessageOf(result.status())}}, HttpStatusOf(result.status().code()));
    };
  };
  add("fleet", FleetPage);
  add("search", Search);
  add("scope", ScopePage);
  add("tensor", TensorPage);
  add("incidents", ListIncidents);
  add("incident", IncidentPage);
  add("steps", LayersByStep);
  add("export", Download);
}

}  // namespace calibrant
