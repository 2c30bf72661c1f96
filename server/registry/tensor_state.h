// One name in memory.
#pragma once

#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/summary/window.h"
#include "server/registry/reading.h"
#include "server/store/store.h"

namespace calibrant {

// What a batch's values came to.
struct Observation {
  Summary summary;
  std::optional<Tensor> kept;  // For keep_last. Without its data if it is too large.
};

// Not thread-safe.
class TensorState {
 public:
  explicit TensorState(TensorRecord record);

  static absl::StatusOr<TensorState> Load(TensorRecord record, std::span<const Window::Row> rows);

  const TensorRecord& record() const { return record_; }
  void set_recipe(const std::optional<Recipe>& recipe) { record_.settings.recipe = recipe; }

  // Adds a batch, as the next step if it names none. Returns whether it was
  // left out as late. A batch without values changes nothing.
  bool Observe(std::optional<int64_t> step, Observation observation);

  // Whether the window would have values after Observe.
  bool WouldHaveData(std::optional<int64_t> step, const Summary& summary) const;

  Reading Read(bool with_histograms) const {
    return {record_, window_.Read(with_histograms), memo_};
  }

  // As little as gives the recipe's range.
  Reading ReadFor(const Recipe& recipe) const;

  // What has changed since the last call.
  CommitGroup::TensorChange TakeChanges();

 private:
  int64_t StepFor(std::optional<int64_t> step) const;

  TensorRecord record_;
  Window window_;
  std::shared_ptr<RangeMemo> memo_ =
      std::make_shared<RangeMemo>();  // Replaced when the window changes.
  std::optional<Tensor> kept_;        // Only until it is committed.
};

}  // namespace calibrant
