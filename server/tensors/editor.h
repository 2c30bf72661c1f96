// Turns batches, merges and declarations into edits.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/tensors/merge.h"
#include "server/tensors/tensor_parts.h"

namespace calibrant {

// A batch whose header has passed the checks, so that its values may now be summarized.
struct AdmittedBatch {
  BatchPlan plan;
  std::shared_ptr<LiveTensor> tensor;
  std::shared_ptr<StoredIdentity> identity;  // Null if the tensor did not exist.
  int64_t read_bytes = 0;                    // The memory that quantizing it is likely to reserve.
};

// What is left of a batch's values once they have been summarized.
struct SummarizedBatch {
  Summary summary;
  // The batch itself, for keep_last. It has no data if it is too large to keep.
  std::shared_ptr<const Tensor> kept;
};

// What an accepted batch did.
struct BatchOutcome {
  bool late = false;  // Whether it came too late for the tensor's window.
  // For a batch to quantize: the tensor's state just after the batch.
  std::optional<Reading> reading;
};

// The editor's answer to a complete batch.
struct Receipt {
  absl::StatusOr<BatchOutcome> outcome;   // Or why the batch was refused.
  std::shared_ptr<PendingCommit> commit;  // `effect` is final once this commit is stored.
  // Whether memory is short. If so, commit now, and send nothing more until the commit is over.
  bool congested = false;
};

// The editor checks a change under its tensor's lock, appends it to the journal, and applies it in
// memory. A call that fails changes nothing. Errors name the tensor, except for the errors of Admit
// and Inspect. If other servers share the store, the editor reads the store again before it refuses
// anything. Thread-safe.
class Editor {
 public:
  Editor(const TensorParts& parts, const Limits& limits, std::function<Time()> clock)
      : parts_(parts), limits_(limits), clock_(std::move(clock)) {}

  // Admit checks a batch by its header. Once the values have arrived, the caller passes the batch
  // to Apply or to Refuse. Only Apply changes the tensor, so a batch that is cut short or turns out
  // wrong leaves no trace. A refusal is returned inside the Receipt; if Apply or Refuse itself
  // fails, the stream must end.
  absl::StatusOr<AdmittedBatch> Admit(const BatchHeader& header, Pace& pace);
  absl::StatusOr<Receipt> Apply(const StreamPosition& position, const BatchHeader& header,
                                const AdmittedBatch& admitted,
                                std::optional<SummarizedBatch> summarized, Pace& pace);
  absl::StatusOr<Receipt> Refuse(const StreamPosition& position, const absl::Status& reason);

  // Returns the plan and the tensor's reading for a batch that is not observed.
  absl::StatusOr<std::pair<BatchPlan, Reading>> Inspect(const BatchHeader& header, Pace& pace);

  // The result is whether the tensor was created.
  absl::StatusOr<AfterCommit<bool>> Declare(const std::string& name, const Settings& settings,
                                            std::optional<bool> reuse = std::nullopt);

  // Adds all the parts of the merge, or none.
  absl::StatusOr<AfterCommit<MergeOutcome>> Merge(MergePlan plan);

 private:
  // A locked tensor, and the settings that it has or will be created with.
  struct Target {
    LiveTensor::Access tensor;
    Settings settings;
  };

  // Opens the tensor and runs `check` on it. `check` returns the tensor's settings, or a refusal.
  template <typename Check>
  absl::StatusOr<Target> OpenChecked(LiveTensor& tensor, LiveTensor::Needs needs, Pace& pace,
                                     const Check& check);

  absl::StatusOr<AdmittedBatch> AdmitAsOf(const BatchHeader& header, Freshness freshness,
                                          Pace& pace);
  absl::StatusOr<Target> Recheck(const BatchHeader& header, const AdmittedBatch& admitted,
                                 const Edit* edit, LiveTensor::Needs needs, Pace& pace);
  absl::StatusOr<std::vector<Target>> OpenTargets(const MergePlan& plan);
  absl::Status CheckRoom(const Outline* outline, const Settings& settings,
                         std::optional<int64_t> step, const Counts& added, int64_t channel_count);
  LiveTensor::Change Prepare(const Target& target, const std::string& name, Edit edit,
                             Time created);
  Time NextCreateTimes(int64_t count);

  const TensorParts parts_;
  const Limits limits_;
  const std::function<Time()> clock_;
  std::mutex times_mu_;
  Time last_created_ ABSL_GUARDED_BY(times_mu_);
};

template <typename Check>
absl::StatusOr<Editor::Target> Editor::OpenChecked(LiveTensor& tensor, LiveTensor::Needs needs,
                                                   Pace& pace, const Check& check) {
  needs.freshness = std::max(needs.freshness, parts_.journal.last_conflict());
  for (bool is_last = !parts_.store.shared();; is_last = true, needs.freshness = FreshNow()) {
    ASSIGN_OR_RETURN(LiveTensor::Access access, tensor.Open(needs, pace));
    absl::StatusOr<Settings> settings = check(access);
    if (settings.ok()) return Target{std::move(access), *std::move(settings)};
    if (is_last || IsServersFault(settings.status())) return settings.status();
  }
}

}  // namespace calibrant
