// Judges each source against the others.
#pragma once

#include <vector>

#include "server/detection/symptom.h"
#include "server/detection/track.h"

namespace calibrant {

// The rows of steps in which one source is unlike most. It takes three sources to tell which.
std::vector<Symptom> FindDivergentSources(const Tracks& tracks);

}  // namespace calibrant
