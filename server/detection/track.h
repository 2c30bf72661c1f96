// What each source has lately sent to one tensor.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/incident.h"
#include "server/detection/spread.h"

namespace calibrant {

// It takes this many values to show a collapse, since fewer may well be equal by chance.
inline constexpr float kLeastValuesToCollapse = 8;

// One source's values at one step.
struct SourceLevel {
  int64_t step = 0;
  Time time;  // When the step's first batch arrived.
  Spread values;
  std::optional<IncidentKind> flaw;  // What was found by comparing it with the source's own past.
  // Whether it has infinities, and the source has had them from its first steps.
  bool is_masked = false;

  // Whether other levels may be judged against it.
  bool IsUsual() const { return !flaw && values.peak() > 0; }

  bool operator==(const SourceLevel&) const = default;
};

// One source's recent steps.
struct Track {
  std::vector<SourceLevel> levels;  // In the order of their steps.
  int64_t step = 0;                 // The step of the source's last batch.
  Time time;                        // When the source's last batch arrived.
  int64_t unbroken_from = 0;  // Levels before this step are kept only for being near a symptom.
  // Monitor::State::attempt, as of when the source began or last went back to an earlier step.
  Time attempt;

  bool operator==(const Track&) const = default;
};

using Tracks = std::map<Labels, Track>;

}  // namespace calibrant
