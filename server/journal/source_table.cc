#include "server/journal/source_table.h"

#include <nlohmann/json.hpp>

namespace calibrant {

void SourceTable::Add(std::string_view name, const Arrival& arrival, const Counts& values,
                      std::optional<Role> role) {
  auto& scopes = added_[arrival.labels];
  const std::string_view prefix = TopPrefixOf(name);
  auto found = scopes.find(prefix);
  if (found == scopes.end()) found = scopes.emplace(prefix, SourceTotals()).first;
  found->second.Add({1, values.total(), NonFiniteCount(values, role), arrival.time});
}

std::vector<SourceRecord> SourceTable::ToRecords() const {
  std::map<std::pair<std::string, std::string>, SourceTotals> joined;
  for (const auto& [labels, scopes] : added_) {
    const std::string text = EncodeLabels(labels ? *labels : Labels());
    for (const auto& [prefix, totals] : scopes) joined[{prefix, text}].Add(totals);
  }
  std::vector<SourceRecord> records;
  records.reserve(joined.size());
  for (const auto& [key, totals] : joined) records.push_back({key.first, key.second, totals});
  return records;
}

std::string EncodeLabels(const Labels& labels) { return nlohmann::json(labels).dump(); }

Labels DecodeLabels(std::string_view text) {
  Labels labels;
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return labels;
  for (const auto& item : json.items()) {
    if (item.value().is_string()) labels[item.key()] = item.value().get<std::string>();
  }
  return labels;
}

}  // namespace calibrant
