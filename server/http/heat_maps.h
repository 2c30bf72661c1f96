// Grids of layers or of sources by step, as docs/api.md describes them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/json.h"
#include "server/detection/monitor.h"

namespace calibrant {

// From `first` to `last`, with both.
struct StepRange {
  int64_t first;
  int64_t last;
};

struct LayerSteps {
  std::string name;
  std::vector<StepPoint> points;
  std::vector<Symptom> symptoms;
};

// Each layer is measured against its own median step.
Json MapOfLayers(std::span<const LayerSteps> layers, StepRange range);

// The steps around an incident, of the tensor that has it. All sources are measured against one
// median. If they are many, it shows the incident's own, and then those that differ most.
Json MapOfSources(const Monitor& monitor, std::span<const Symptom> symptoms,
                  const Incident& incident);

}  // namespace calibrant
