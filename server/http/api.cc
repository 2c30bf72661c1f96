#include "server/http/api.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "server/access/authorize.h"
#include "server/exports/export.h"
#include "server/exports/formats.h"
#include "server/http/api_call.h"
#include "server/http/incident_api.h"
#include "server/http/scope_api.h"
#include "server/http/tensor_api.h"

namespace calibrant {
namespace {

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
