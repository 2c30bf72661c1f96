#include "client/cli/json.h"

#include "client/cli/tables.h"
#include "common/json.h"

namespace calibrant::cli {
namespace {

using calibrant::JsonOf;

Json JsonOf(const QuantizeResult& result) {
  const Json stats = JsonOf(result.stats);
  return {{"name", stats["name"]},
          {"range", stats["range"]},
          {"sqnr_db", result.error.sqnr_db()},
          {"rms_error", result.error.rms_error()},
          {"max_error", result.error.max_error},
          {"stats", stats}};
}

Json JsonOf(const ReportRow& row) {
  Json json = JsonOf(row.stats);
  for (size_t i = 0; i < kReportedMethods.size(); ++i) {
    Json& method = json["methods"][std::string(NameOf(kReportedMethods[i]))];
    if (!row.by_method[i]) continue;
    const Json stats = JsonOf(*row.by_method[i]);
    for (const char* key : {"range", "sqnr_db", "clipped_fraction"}) method[key] = stats[key];
  }
  const std::vector<Trial>& trials = row.stats.trials;
  for (size_t i = 0; i < trials.size(); ++i)
    json["trials"][i]["rank"] = OrNull(RankOf(trials[i], trials));
  json["warnings"] = row.warnings;
  return json;
}

Json JsonOf(const Snapshot& snapshot) {
  return {{"scope", snapshot.scope},
          {"tag", snapshot.tag},
          {"create_time", TimeText(snapshot.create_time)},
          {"tensor_count", snapshot.tensor_count}};
}

Json JsonOf(const Comparison& comparison) {
  Json json = {{"name", comparison.name}, {"drift", OrNull(comparison.drift)}};
  if (comparison.from_moments) json["from_moments"] = true;
  return json;
}

template <typename T>
std::string Dump(std::span<const T> all, bool as_array) {
  Json array = Json::array();
  for (const T& each : all) array.push_back(JsonOf(each));
  return (as_array ? array : array[0]).dump(2) + "\n";
}

}  // namespace

std::string ToJson(std::span<const Stats> all, bool as_array) { return Dump(all, as_array); }
std::string ToJson(std::span<const QuantizeResult> all, bool as_array) {
  return Dump(all, as_array);
}
std::string ToJson(std::span<const ReportRow> all, bool as_array) { return Dump(all, as_array); }
std::string ToJson(std::span<const Snapshot> all, bool as_array) { return Dump(all, as_array); }
std::string ToJson(std::span<const Comparison> all, bool as_array) { return Dump(all, as_array); }
std::string ToJson(std::span<const Incident> all, bool as_array) { return Dump(all, as_array); }

std::string ToJsonLine(const Incident& incident) { return JsonOf(incident).dump() + "\n"; }

std::string ToJson(const Exported& file) {
  return Json{{"size_bytes", file.data.size()},
              {"skipped_names", file.skipped_names},
              {"warnings", file.warnings}}
             .dump(2) +
         "\n";
}

}  // namespace calibrant::cli
