// The settings of a tensor, which say what is tracked for it.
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

// The most channels in a tensor, which is several times the largest vocabulary. The statistics of
// this many channels fit in kMaxReplyBytes.
inline constexpr int64_t kMaxChannels = 1 << 20;

// The largest batch that keep_last keeps.
inline constexpr int64_t kMaxKeptBytes = 64 << 20;

// The most trials for one tensor. Each trial costs a pass over every batch.
inline constexpr size_t kMaxTrials = 16;

// Checks that a batch of `shape`, which has `count` channels on `axis`, fits a tensor that has
// `settled_count` channels. `settled_count` is 0 if the tensor has had no data yet.
absl::Status CheckChannelCount(const Shape& shape, int axis, int64_t count, int64_t settled_count);

// Settings are fixed when the tensor is created, except for `recipe` and `description`.
struct Settings {
  std::optional<int> axis;  // The channel axis; negative counts from the end.
  WindowSpec window;
  HistogramMode histogram = HistogramMode::kTensor;
  std::optional<ValidRange> valid_range;  // Finite values outside it count as excluded.
  bool keep_last = false;                 // Keep the newest batch, up to kMaxKeptBytes.
  std::optional<Recipe> recipe;           // The recipe for requests that give none.
  Description description;
  std::vector<Recipe> trials;  // Recipes whose error is measured on each observed batch.

  absl::Status Validate() const;

  // Checks that a tensor with these settings tracks all that the recipe `wanted` needs. The error
  // says what to declare.
  absl::Status CheckServes(const Recipe& wanted) const;

  // Checks that `count` channels are within kMaxChannels.
  static absl::Status CheckChannels(int64_t count);

  // Fails if a batch gives a channel axis, `batch_axis`, and the tensor was created without one.
  absl::Status CheckBatchAxis(std::optional<int> batch_axis) const;

  // Returns a conflict unless `wanted` has the same fixed settings and a description that agrees.
  absl::Status CheckTracksLike(Settings wanted) const;

  // Whether `other` has the same trials, ignoring differences in how a recipe is spelled.
  bool HasSameTrials(const Settings& other) const;

  // Takes the recipe of `newer` if it has one, and the known fields of its description.
  void Update(const Settings& newer);

  // The fixed settings, as "axis=1 window=last:8 histogram=tensor".
  std::string ToString() const;

  bool operator==(const Settings&) const = default;
};

}  // namespace calibrant
