// One name in memory.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/summary/window.h"
#include "server/registry/reading.h"
#include "server/registry/tracer.h"
#include "server/store/records.h"

namespace calibrant {

// What a batch's values came to.
struct Observation {
  Summary summary;
  std::shared_ptr<const Tensor> kept;  // For keep_last. Without its data if it is too large.
};

// What one batch, merge or declaration does to a name.
struct Edit {
  std::optional<Recipe> recipe;  // The name's new default.
  Description description;       // What it adds to the name's.
  std::optional<int64_t> step;   // Default the next.
  Observation observation;       // One without values changes nothing.
  Arrival arrival;

  // Roughly, in memory.
  int64_t Bytes() const;
};

// Not thread-safe.
class TensorState {
 public:
  explicit TensorState(TensorRecord record, Time first_seen = {});

  static absl::StatusOr<TensorState> Load(StoredTensor stored);

  const TensorRecord& record() const { return record_; }
  int64_t Bytes() const { return window_.Bytes() + tracer_.Bytes(); }

  // Returns whether the edit's values were left out as late.
  bool Apply(Edit edit);

  // Checks that the name's counts can grow by those of `summary`.
  absl::Status CheckRoomFor(const Summary& summary) const { return window_.CheckRoomFor(summary); }

  // Whether the window would have values after an edit with these.
  bool WouldHaveData(std::optional<int64_t> step, const Summary& summary) const;

  Reading Read(bool with_histograms) const {
    return {record_, window_.Read(with_histograms), memo_};
  }

  Reading ReadWithTrace(bool with_histograms) const;

  // As little as gives the recipe's range.
  Reading ReadFor(const Recipe& recipe) const;

  // What has changed since the last call.
  CommitGroup::TensorChange TakeChanges();

  void MarkStored(int64_t id, int64_t version);

 private:
  int64_t StepFor(std::optional<int64_t> step) const;

  TensorRecord record_;
  Window window_;
  Tracer tracer_;
  std::shared_ptr<RangeMemo> memo_ =
      std::make_shared<RangeMemo>();    // Replaced when the window changes.
  std::shared_ptr<const Tensor> kept_;  // Only until it is committed.
};

}  // namespace calibrant
