// What is tracked for a name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/description.h"
#include "kernels/ranges/recipe.h"
#include "kernels/scalar/classify.h"
#include "kernels/summary/histogram_mode.h"
#include "kernels/summary/window_spec.h"
#include "kernels/tensor/shape.h"

namespace calibrant {

// Several times the largest vocabulary. The statistics of so many channels fit kMaxReplyBytes.
inline constexpr int64_t kMaxChannels = 1 << 20;

inline constexpr int64_t kMaxKeptBytes = 64 << 20;

// Each costs a pass over every batch.
inline constexpr size_t kMaxTrials = 16;

// Checks that a batch of `shape`, with `count` channels on `axis`, fits a name
// that has `settled_count` of them, or 0 if it has had no data yet.
absl::Status CheckChannelCount(const Shape& shape, int axis, int64_t count, int64_t settled_count);

// Fixed when a name is created, except for `recipe` and `description`.
struct Settings {
  std::optional<int> axis;  // The channel axis; negative counts from the end.
  WindowSpec window;
  HistogramMode histogram = HistogramMode::kTensor;
  std::optional<ValidRange> valid_range;  // Finite values outside it count as excluded.
  bool keep_last = false;                 // Keep the newest batch, up to kMaxKeptBytes.
  std::optional<Recipe> recipe;           // For requests that bring none.
  Description description;
  std::vector<Recipe> trials;  // Their error is measured on each batch as it is observed.

  absl::Status Validate() const;

  // Checks that a name with these settings can serve `wanted`. The error says
  // what to declare.
  absl::Status CheckServes(const Recipe& wanted) const;

  // Checks that a name may have `count` channels.
  static absl::Status CheckChannels(int64_t count);

  // Checks that it can take a batch that names `batch_axis` as its own.
  absl::Status CheckBatchAxis(std::optional<int> batch_axis) const;

  // A conflict, unless `wanted` has the same fixed settings and a description that agrees.
  absl::Status CheckTracksLike(Settings wanted) const;

  // However each is spelled.
  bool HasSameTrials(const Settings& other) const;

  // Takes the recipe of `newer` if it has one, and what its description knows.
  void Update(const Settings& newer);

  // The fixed settings, as "axis=1 window=last:8 histogram=tensor".
  std::string ToString() const;

  bool operator==(const Settings&) const = default;
};

}  // namespace calibrant
