#include "client/python/native/stats.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "client/python/native/conversions.h"
#include "common/answers.h"
#include "common/incident.h"
#include "common/json.h"
#include "common/stats_table.h"

namespace calibrant::python {
namespace {

// Each calls visit(name, field) for the fields that have the same form in calibrant.results.

template <typename Moments, typename Visit>
void VisitMoments(Moments& moments, const Visit& visit) {
  visit("count", moments.count);
  visit("mean", moments.mean);
  visit("std", moments.std);
  visit("min", moments.min);
  visit("max", moments.max);
  visit("nan_count", moments.nan_count);
  visit("inf_count", moments.inf_count);
  visit("excluded_count", moments.excluded_count);
}

template <typename Visit>
void VisitStats(Stats& stats, const Visit& visit) {
  VisitMoments(stats, visit);
  visit("name", stats.name);
  visit("late_count", stats.late_count);
  visit("last_step", stats.last_step);
  visit("sqnr_db", stats.sqnr_db);
  visit("clipped_fraction", stats.clipped_fraction);
  visit("estimated_damage", stats.estimated_damage);
  visit("quantile_levels", stats.quantile_levels);
  visit("quantiles", stats.quantiles);
}

template <typename Visit>
void VisitRange(Range& range, const Visit& visit) {
  visit("min", range.min);
  visit("max", range.max);
  visit("scale", range.scale);
  visit("zero_point", range.zero_point);
}

template <typename Visit>
void VisitTrial(Trial& trial, const Visit& visit) {
  visit("count", trial.count);
  visit("sqnr_db", trial.sqnr_db);
  visit("mean_squared_error", trial.mean_squared_error);
  visit("bits_per_value", trial.bits_per_value);
}

auto Into(const nb::dict& fields) {
  return [fields](const char* name, const auto& field) { fields[name] = field; };
}

auto From(nb::handle object) {
  return
      [object]<typename T>(const char* name, T& field) { field = nb::cast<T>(object.attr(name)); };
}

// calibrant/_calls/questions.py makes a Stats of these.
nb::dict FieldsOf(Stats stats) {
  const nb::dict fields;
  VisitStats(stats, Into(fields));
  fields["method"] = NameOf(stats.recipe.method);
  if (stats.range) {
    fields["per_channel"] = stats.range->per_channel;
    fields["range"] = nb::dict();
    VisitRange(*stats.range, Into(fields["range"]));
  }
  if (stats.channels) {
    fields["channels"] = nb::dict();
    VisitMoments(*stats.channels, Into(fields["channels"]));
  }
  if (stats.histogram)
    fields["histogram"] = nb::make_tuple(stats.histogram->values, stats.histogram->counts);
  nb::list trials;
  for (Trial& trial : stats.trials) {
    const nb::dict each;
    VisitTrial(trial, Into(each));
    trials.append(each);
  }
  fields["trials"] = trials;
  return fields;
}

// Without the histogram and the trace, which are never printed.
Stats StatsOf(nb::handle given) {
  Stats stats = {.settings = SettingsOf(given.attr("settings")),
                 .recipe = RecipeOf(given.attr("recipe"))};
  stats.settings.description = DescriptionOf(given.attr("description"));
  VisitStats(stats, From(given));
  const auto as_lists = [](const nb::object& object) {
    return [object]<typename T>(const char* name, T& field) {
      field = nb::cast<T>(
          nb::module_::import_("numpy").attr("ravel")(object.attr(name)).attr("tolist")());
    };
  };
  if (const nb::object range = given.attr("range"); !range.is_none()) {
    stats.range = {.per_channel = !nb::isinstance<nb::float_>(range.attr("min"))};
    VisitRange(*stats.range, as_lists(range));
  }
  if (const nb::object channels = given.attr("channels"); !channels.is_none())
    VisitMoments(stats.channels.emplace(), as_lists(channels));
  for (const nb::handle trial : given.attr("trials"))
    VisitTrial(stats.trials.emplace_back(Trial{RecipeOf(trial.attr("recipe"))}), From(trial));
  return stats;
}

std::string SentenceOf(nb::handle given) {
  Incident incident;
  const auto read = From(given);
  read("name", incident.name);
  read("step", incident.step);
  read("labels", incident.labels);
  read("finding", incident.finding);
  read("source_count", incident.source_count);
  read("affected_count", incident.affected_count);
  return incident.ToString();
}

nb::dict Answer(const Summary& summary, const std::string& name, nb::handle settings,
                nb::handle description, nb::handle recipe, bool histogram,
                std::vector<double> quantiles) {
  Settings described = SettingsOf(settings);
  described.description = DescriptionOf(description);
  const Question question = {recipe.is_none() ? std::nullopt : std::optional(RecipeOf(recipe)),
                             histogram, std::move(quantiles)};
  return FieldsOf(
      ValueOf(WithoutGil([&] { return AnswerFrom(summary, name, described, question); })));
}

}  // namespace

void DefineStats(nb::module_& module) {
  module.def("answer", Answer, nb::arg("summary"), nb::arg("name"), nb::arg("settings"),
             nb::arg("description"), nb::arg("recipe").none(), nb::arg("histogram"),
             nb::arg("quantiles"));
  module.def("check_quantiles", [](std::vector<double> levels) {
    Check(Question{.quantiles = std::move(levels)}.Validate());
  });
  module.def("quantile_label", QuantileLabel);
  module.def("incident_sentence", SentenceOf);
  module.def("aligned", Aligned);
  module.def("stats_table", [](const nb::iterable& given) {
    std::vector<Stats> all;
    for (const nb::handle each : given) all.push_back(StatsOf(each));
    return StatsTable(all);
  });
  module.def("stats_json", [](const nb::iterable& given, bool as_array) {
    Json array = Json::array();
    for (const nb::handle each : given) array.push_back(JsonOf(StatsOf(each)));
    return (as_array ? array : array.at(0)).dump(2);
  });
}

}  // namespace calibrant::python
