// What each source has lately sent to one tensor.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/incident.h"
#include "server/detection/spread.h"

namespace calibrant {

// Fewer values may well be equal by chance.
inline constexpr float kLeastValuesToCollapse = 8;

// One source's values at one step.
struct SourceLevel {
  int64_t step = 0;
  Time time;  // Of its first batch.
  Spread values;
  std::optional<IncidentKind> flaw;  // What was found, against the source's own past.
  bool is_masked = false;  // It has infinities, as the source has had from its first steps.

  // Whether other levels may be judged against it.
  bool IsUsual() const { return !flaw && values.peak() > 0; }

  bool operator==(const SourceLevel&) const = default;
};

struct Track {
  std::vector<SourceLevel> levels;  // In the order of their steps.
  int64_t step = 0;                 // Of its last batch.
  Time time;                        // Likewise.
  int64_t unbroken_from = 0;  // Levels before this step are kept only for being near a symptom.
  Time attempt;               // The monitor's, when the source began or last went back.

  bool operator==(const Track&) const = default;
};

using Tracks = std::map<Labels, Track>;

}  // namespace calibrant
