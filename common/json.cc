#include "common/json.h"

namespace calibrant {
namespace {

// An array for channels, and otherwise a number or null.
template <typename T>
Json PerChannel(const std::vector<T>& values, bool per_channel) {
  if (values.empty()) return {};
  return per_channel ? Json(values) : Json(values[0]);
}

Json RangeJson(const Range& range) {
  return {{"min", PerChannel(range.min, range.per_channel)},
          {"max", PerChannel(range.max, range.per_channel)},
          {"scale", PerChannel(range.scale, range.per_channel)},
          {"zero_point", PerChannel(range.zero_point, range.per_channel)}};
}

Json SettingsJson(const Settings& settings) {
  const auto& valid = settings.valid_range;
  return {{"axis", OrNull(settings.axis)},
          {"window", settings.window.ToString()},
          {"histogram", NameOf(settings.histogram)},
          {"valid_range", valid ? Json::array({valid->min, valid->max}) : Json()},
          {"keep_last", settings.keep_last},
          {"recipe", settings.recipe ? JsonOf(*settings.recipe) : Json()}};
}

Json DescriptionJson(const Description& description) {
  Json json = {{"role", description.role ? Json(NameOf(*description.role)) : Json()},
               {"dtype", description.dtype ? Json(NameOf(*description.dtype)) : Json()},
               {"module", TextOrNull(description.module)},
               {"port", TextOrNull(description.port)},
               {"order", OrNull(description.order)},
               {"graph_name", TextOrNull(description.graph_name)}};
  // Like a recipe's newer keys, these are left out where they say nothing.
  if (!description.same_as.empty()) json["same_as"] = description.same_as;
  if (!description.scaled_by.empty()) json["scaled_by"] = description.scaled_by;
  if (description.sensitivity) json["sensitivity"] = *description.sensitivity;
  if (description.damage) json["damage"] = *description.damage;
  if (description.training.has_value()) json["training"] = *description.training;
  return json;
}

Json TrialJson(const Trial& trial) {
  return {{"label", trial.recipe.ToLabel()},
          {"recipe", JsonOf(trial.recipe)},
          {"count", trial.count},
          {"sqnr_db", OrNull(trial.sqnr_db)},
          {"mean_squared_error", OrNull(trial.mean_squared_error)},
          {"bits_per_value", OrNull(trial.bits_per_value)}};
}

// For Stats and ChannelStats, whose fields have the same names.
template <typename T>
Json MomentsOf(const T& stats) {
  return {{"count", stats.count},
          {"mean", stats.mean},
          {"std", stats.std},
          {"min", stats.min},
          {"max", stats.max},
          {"nan_count", stats.nan_count},
          {"inf_count", stats.inf_count},
          {"excluded_count", stats.excluded_count}};
}

}  // namespace

Json JsonOf(const Recipe& recipe) {
  Json json = {{"method", NameOf(recipe.ChosenMethod())},
               {"k", recipe.k},
               {"percentile", recipe.percentile},
               {"min", PerChannel(recipe.min, recipe.min.size() > 1)},
               {"max", PerChannel(recipe.max, recipe.max.size() > 1)},
               {"format", NameOf(recipe.format)},
               {"convention", NameOf(recipe.ChosenConvention())},
               {"bits", recipe.bits},
               {"narrow_range", recipe.narrow_range},
               {"symmetric", recipe.symmetric},
               {"per_channel", recipe.IsPerChannel()},
               {"decimals", OrNull(recipe.decimals)}};
  // Older SDKs pass an export's keys to their Recipe, so these are left out where they say nothing.
  if (recipe.scale_rule) json["scale_rule"] = NameOf(*recipe.scale_rule);
  if (recipe.group_size) json["group_size"] = *recipe.group_size;
  if (recipe.block) json["block"] = Json::array({recipe.block->rows, recipe.block->columns});
  if (recipe.per_token) json["per_token"] = true;
  return json;
}

Json JsonOf(const Stats& stats) {
  Json json = {{"name", stats.name}};
  json.update(MomentsOf(stats));
  json["late_count"] = stats.late_count;
  json["last_step"] = OrNull(stats.last_step);
  json["range"] = stats.range ? RangeJson(*stats.range) : Json();
  json["sqnr_db"] = OrNull(stats.sqnr_db);
  json["clipped_fraction"] = OrNull(stats.clipped_fraction);
  if (stats.estimated_damage) json["estimated_damage"] = *stats.estimated_damage;
  if (!stats.quantiles.empty()) {
    json["quantile_levels"] = stats.quantile_levels;
    json["quantiles"] = stats.quantiles;
  }
  json["channels"] = stats.channels ? MomentsOf(*stats.channels) : Json();
  json["settings"] = SettingsJson(stats.settings);
  json["recipe"] = JsonOf(stats.recipe);
  json["description"] = DescriptionJson(stats.settings.description);
  json["trials"] = Json::array();
  for (const Trial& trial : stats.trials) json["trials"].push_back(TrialJson(trial));
  return json;
}

Json JsonOf(std::optional<Time> time) {
  if (!time) return {};
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(time->time_since_epoch());
  return static_cast<double>(milliseconds.count()) / 1000;
}

Json JsonOf(const Incident& incident) {
  return {{"kind", NameOf(incident.kind)},
          {"name", incident.name},
          {"step", incident.step},
          {"labels", incident.labels},
          {"time", JsonOf(incident.time)},
          {"finding", incident.finding},
          {"source_count", incident.source_count},
          {"affected_count", incident.affected_count},
          {"last_step", incident.last_step}};
}

}  // namespace calibrant
