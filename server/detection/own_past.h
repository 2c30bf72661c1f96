// Judges a batch against what its own source sent before.
#pragma once

#include <optional>
#include <span>

#include "common/description.h"
#include "server/detection/symptom.h"
#include "server/detection/track.h"

namespace calibrant {

// A batch is judged against at most this many of its source's newest SourceLevels.
inline constexpr size_t kPastLevels = 32;

// `past` holds the source's SourceLevels from before the batch's step.
std::optional<Finding> JudgeByOwnPast(const Counts& counts, const Spread& values,
                                      std::span<const SourceLevel> past,
                                      const Description& description);

}  // namespace calibrant
