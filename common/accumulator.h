// One name's summary, made beside the data.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/batch_view.h"
#include "common/settings.h"
#include "kernels/summary/summary.h"

namespace calibrant {

class GpuSummary;

// Checks that `summary` could have been gathered under `settings`, for a tensor
// that has `settled_count` channels, or 0 if it has had no data yet.
absl::Status CheckSummary(const Summary& summary, const Settings& settings, int64_t settled_count);

// A summary as a client sends or pickles it: no bytes while it has no channels.
std::string EncodeClientSummary(const Summary& summary);

// What both SDKs hold for a tensor that they summarize. An error does not name the tensor, and
// unless it is DataLoss it changes nothing. Not thread-safe, but for Summarize.
//
// The summary of CUDA batches stays on their GPUs. Whatever reads it first waits for them.
class Accumulator {
 public:
  using Batch = BatchView;

  // `settings` must be valid.
  explicit Accumulator(Settings settings);
  ~Accumulator();

  // A copy has the summary so far. CUDA graphs go on adding to the original.
  Accumulator(const Accumulator& other);
  Accumulator(Accumulator&& other) noexcept;
  Accumulator& operator=(Accumulator other) noexcept;

  const Settings& settings() const { return settings_; }

  // The summary of one batch, to be given to Add. Values that are dense in
  // memory are read where they are, in any order of axes unless there is a mask or a trial.
  absl::StatusOr<Summary> Summarize(Batch batch) const;

  // The error that adding `summary` would give.
  absl::Status CheckAdd(const Summary& summary) const;

  // A summary without channels adds nothing.
  absl::Status Add(Summary summary);

  // Queues a kernel on each shard's stream, and does not wait for it. A CUDA graph may capture any
  // batch but a GPU's first; Unimplemented says that it cannot. Unavailable means that the batch is
  // sound but must be summarized on the host, as when there is no driver or no memory.
  absl::Status Add(const CudaBatchView& batch);

  // Queues the work that Collect waits for.
  void StartCollecting() const;

  // Brings in what the GPUs hold. Once a GPU has lost some values, this is DataLoss until Clear.
  absl::Status Collect() const;

  bool uses_gpus() const { return on_gpus_ != nullptr; }

  // Has no channels until there have been values. It is whole only if Collect is OK.
  const Summary& summary() const;

  std::string Encoded() const { return EncodeClientSummary(summary()); }

  // Forgets the values.
  absl::Status Clear();

 private:
  int64_t SettledChannels() const;
  void Merge(Summary summary) const;

  Settings settings_;
  // Collecting changes where the summary is, and not what it is.
  mutable absl::Status loss_;
  mutable Summary summary_;
  std::unique_ptr<GpuSummary> on_gpus_;  // Null until the first CUDA batch.
};

}  // namespace calibrant
