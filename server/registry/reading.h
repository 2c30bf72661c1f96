// A name's state at one moment, and the statistics that it gives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "common/stats.h"
#include "kernels/summary/digest.h"
#include "server/registry/range_memo.h"
#include "server/store/records.h"

namespace calibrant {

// A copy, so that ranges are found outside the registry's lock.
struct Reading {
  TensorRecord record;
  Digest digest;
  std::shared_ptr<RangeMemo> memo;
  std::optional<Range> known_range;  // Set in place of the histograms that would give it.
  std::optional<Trace> trace;
};

// `recipe` fits a tensor of `channel_count` channels, which is 0 if unknown.

Stats StatsOf(const Reading& reading, const Recipe& recipe, int64_t channel_count);

// Adds what the histograms show, if the reading has any: the recipe's cost, and
// if asked the bins themselves.
void AddHistogramStats(const Reading& reading, bool with_bins, Stats& stats);

// All that Get returns, by `recipe` or else the name's own. Its errors do not name the tensor.
absl::StatusOr<Stats> Describe(const Reading& reading, const std::optional<Recipe>& recipe,
                               bool with_bins);

// The statistics of several names' values as one, under the first name and by default its recipe.
absl::StatusOr<Stats> DescribeTogether(std::span<const Reading> readings,
                                       const std::optional<Recipe>& recipe);

// Of the data since `then`, or of the present window. Both have their histograms.
std::optional<double> DriftOf(const Reading& now, const Reading& then);

}  // namespace calibrant
