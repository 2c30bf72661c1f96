// Judges each source against the others.
#pragma once

#include <vector>

#include "server/detection/symptom.h"
#include "server/detection/track.h"

namespace calibrant {

// Returns a symptom for each series of consecutive steps in which one source is unlike most of the
// others. It takes at least three sources to tell which one differs.
std::vector<Symptom> FindDivergentSources(const Tracks& tracks);

}  // namespace calibrant
