// From a reading to statistics, ranges and drift. Errors do not name the tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "common/answers.h"
#include "kernels/statistics/drift.h"
#include "server/tensors/reading.h"

namespace calibrant {

// Those that take a pace check it between channels. They may add the sum of the channels'
// histograms to the reading, so that it is made once.

// `recipe` fits a tensor of `channel_count` channels, which is 0 if unknown.
absl::StatusOr<Stats> StatsOf(Reading& reading, const Recipe& recipe, int64_t channel_count,
                              Pace& pace);

// All that Get returns.
absl::StatusOr<Stats> Describe(Reading& reading, const Question& question, Pace& pace);

// The statistics of several tensors' values as one, under the first's name and by default its
// recipe.
absl::StatusOr<Stats> DescribeTogether(std::span<Reading> readings,
                                       const std::optional<Recipe>& recipe, Pace& pace);

// Leaves the reading with one histogram for the whole tensor, and lets go of its memory.
absl::Status PoolChannels(Reading& reading, Pace& pace);

// Of the data since `then`, or of the present window. Both have their channels pooled. A column
// has drifted by at least as much as its share of missing values has.
std::optional<Drift> DriftOf(const Reading& now, const Reading& then);

}  // namespace calibrant
