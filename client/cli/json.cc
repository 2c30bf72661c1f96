#include "client/cli/json.h"

#include <nlohmann/json.hpp>

namespace calibrant::cli {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// An array for channels, and otherwise a number or null.
template <typename T>
Json PerChannel(const std::vector<T>& values, bool per_channel) {
  if (values.empty()) return {};
  return per_channel ? Json(values) : Json(values[0]);
}

Json From(const Range& range) {
  return {{"min", PerChannel(range.min, range.per_channel)},
          {"max", PerChannel(range.max, range.per_channel)},
          {"scale", PerChannel(range.scale, range.per_channel)},
          {"zero_point", PerChannel(range.zero_point, range.per_channel)}};
}

Json From(const Recipe& recipe) {
  return {{"method", NameOf(recipe.method)},
          {"k", recipe.k},
          {"min", PerChannel(recipe.min, recipe.min.size() > 1)},
          {"max", PerChannel(recipe.max, recipe.max.size() > 1)},
          {"bits", recipe.bits},
          {"narrow_range", recipe.narrow_range},
          {"symmetric", recipe.symmetric},
          {"per_channel", recipe.IsPerChannel()},
          {"decimals", OrNull(recipe.decimals)}};
}

Json From(const Settings& settings) {
  const auto& valid = settings.valid_range;
  return {{"axis", OrNull(settings.axis)},
          {"window", settings.window.ToString()},
          {"histogram", NameOf(settings.histogram)},
          {"valid_range", valid ? Json::array({valid->min, valid->max}) : Json()},
          {"keep_last", settings.keep_last},
          {"recipe", settings.recipe ? From(*settings.recipe) : Json()}};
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

Json From(const Stats& stats) {
  Json json = {{"name", stats.name}};
  json.update(MomentsOf(stats));
  json["late_count"] = stats.late_count;
  json["last_step"] = OrNull(stats.last_step);
  json["range"] = stats.range ? From(*stats.range) : Json();
  json["channels"] = stats.channels ? MomentsOf(*stats.channels) : Json();
  json["settings"] = From(stats.settings);
  json["recipe"] = From(stats.recipe);
  return json;
}

Json From(const QuantizeResult& result) {
  const Json stats = From(result.stats);
  return {{"name", stats["name"]},
          {"range", stats["range"]},
          {"sqnr_db", result.error.sqnr_db()},
          {"rms_error", result.error.rms_error()},
          {"max_error", result.error.max_error},
          {"stats", stats}};
}

template <typename T>
std::string Dump(std::span<const T> all, bool as_array) {
  Json array = Json::array();
  for (const T& each : all) array.push_back(From(each));
  return (as_array ? array : array[0]).dump(2) + "\n";
}

}  // namespace

std::string ToJson(std::span<const Stats> all, bool as_array) { return Dump(all, as_array); }

std::string ToJson(std::span<const QuantizeResult> all, bool as_array) {
  return Dump(all, as_array);
}

}  // namespace calibrant::cli
