// Statistics as JSON, for the command and for exports. What is absent or not
// finite is null.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "common/incident.h"
#include "common/stats.h"

namespace calibrant {

using Json = nlohmann::ordered_json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json JsonOf(const Recipe& recipe);
Json JsonOf(const Stats& stats);
Json JsonOf(std::optional<Time> time);  // In seconds since 1970.
Json JsonOf(const Incident& incident);

}  // namespace calibrant
