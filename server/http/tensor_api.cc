#include "server/http/tensor_api.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/http/usual_peak.h"
#include "server/queries/describe.h"

namespace calibrant {
namespace {

// A channel is an outlier at this many times the median channel's magnitude.
constexpr double kOutlierFactor = 4;

std::vector<size_t> OutlierChannels(const Stats& stats) {
  if (!stats.channels) return {};
  std::vector<double> peaks(stats.channels->count.size());
  for (size_t i = 0; i < peaks.size(); ++i)
    peaks[i] = std::max(std::abs(stats.channels->min[i]), std::abs(stats.channels->max[i]));
  const double usual = UsualPeak(peaks);
  std::vector<size_t> outliers;
  for (size_t i = 0; i < peaks.size(); ++i) {
    if (peaks[i] > kOutlierFactor * usual) outliers.push_back(i);
  }
  return outliers;
}

// A method that the tensor cannot serve is left out.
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

}  // namespace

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

}  // namespace calibrant
