// Where a run went wrong. calibrant/v1/incident.proto defines each field.
#pragma once

#include <cstdint>
#include <string>

#include "common/trace.h"
#include "kernels/base/enum_names.h"

namespace calibrant {

// The numbers are those of the wire's Incident.Kind.
enum class IncidentKind : uint8_t { kNonFinite = 1, kSpike, kCollapse, kDivergentSource };

template <>
struct EnumNames<IncidentKind> {
  static constexpr std::pair<IncidentKind, std::string_view> kAll[] = {
      {IncidentKind::kNonFinite, "non_finite"},
      {IncidentKind::kSpike, "spike"},
      {IncidentKind::kCollapse, "collapse"},
      {IncidentKind::kDivergentSource, "divergent_source"}};
};

// An incident is the first symptom of a fault in a run. Later symptoms that follow from it, in any
// tensor, are counted with it.
struct Incident {
  IncidentKind kind = IncidentKind::kNonFinite;
  std::string name;  // The full name of the tensor that showed it first.
  int64_t step = 0;
  Labels labels;  // The labels of the source that sent the batch.
  Time time;
  std::string finding;         // Words that follow the name, such as "went constant".
  int64_t source_count = 1;    // How many sources showed it in that tensor at that step.
  int64_t affected_count = 0;  // How many other tensors have symptoms that follow from it.
  int64_t last_step = 0;       // The last step so far with a symptom that belongs to the incident.

  // Describes the incident in one sentence.
  std::string ToString() const;

  bool operator==(const Incident&) const = default;
};

}  // namespace calibrant
