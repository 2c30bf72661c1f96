// One name's summary, made beside the data.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/settings.h"
#include "kernels/summary/summary.h"
#include "kernels/tensor/selection.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

// Checks that `summary` could have been gathered under `settings`, for a name
// that has `settled_count` channels, or 0 if it has had no data yet.
absl::Status CheckSummary(const Summary& summary, const Settings& settings, int64_t settled_count);

// What both SDKs' collectors hold for each name. An error changes nothing, and
// does not name the tensor. Not thread-safe, but for Summarize.
class Accumulator {
 public:
  struct Batch {
    TensorView values;
    std::optional<int> axis;  // Default that of the settings.
    std::optional<TensorView> mask;
    Selection::Options selection;  // Without its mask.
  };

  // `settings` must be valid.
  explicit Accumulator(Settings settings) : settings_(std::move(settings)) {}

  // The summary of one batch, to be given to Add. Values that are dense in
  // memory are read where they are, in any order of axes unless some are masked.
  absl::StatusOr<Summary> Summarize(Batch batch) const;

  // A summary without channels adds nothing.
  absl::Status Add(Summary summary);

  // Has no channels until there have been values.
  const Summary& summary() const { return summary_; }

  // The summary as NamedSummary.data carries it: nothing while it has no channels.
  std::string Encoded() const;

 private:
  Settings settings_;
  Summary summary_;
};

}  // namespace calibrant
