// From a reading to statistics, ranges and drift. Errors do not name the tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "common/answers.h"
#include "kernels/statistics/drift.h"
#include "server/tensors/reading.h"

namespace calibrant {

// The functions that take a Pace check it between channels. They may add the sum of the channels'
// histograms to the reading, so that the sum is made only once.

// `recipe` fits a tensor of `channel_count` channels, which is 0 if unknown.
absl::StatusOr<Stats> StatsOf(Reading& reading, const Recipe& recipe, int64_t channel_count,
                              Pace& pace);

// Returns the statistics with all that a Get call asks for in `question`.
absl::StatusOr<Stats> Describe(Reading& reading, const Question& question, Pace& pace);

// Returns the statistics of several tensors' values together, under the first tensor's name. The
// recipe defaults to the first tensor's.
absl::StatusOr<Stats> DescribeTogether(std::span<Reading> readings,
                                       const std::optional<Recipe>& recipe, Pace& pace);

// Leaves the reading with one histogram for the whole tensor, and lets go of its memory.
absl::Status PoolChannels(Reading& reading, Pace& pace);

// Returns the drift of the data since `then`, or of the present window if the tensor has one. Both
// readings must have passed through PoolChannels. The drift of a table's column is at least the
// change in its share of missing values.
std::optional<Drift> DriftOf(const Reading& now, const Reading& then);

}  // namespace calibrant
