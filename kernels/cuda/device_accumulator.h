// A summary that is gathered in a GPU's memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/summary_plan.h"
#include "kernels/ranges/recipe.h"
#include "kernels/summary/summary.h"

namespace calibrant::cuda {

// Its state is a dense table of 64-bit counts for each histogram, and some Moments for each
// channel. Only a drain brings anything to the host. The server and both SDKs use this one class.
//
// Not thread-safe. Destroying it never waits for the GPU.
class DeviceAccumulator {
 public:
  // Takes all the memory that it will need. ResourceExhausted if the GPU or its limit has no room.
  // If there are trials, each passes CanTryOnGpu, and each box is one that LaunchTrial takes.
  static absl::StatusOr<std::unique_ptr<DeviceAccumulator>> Create(Gpu& gpu, int64_t channels,
                                                                   HistogramMode mode,
                                                                   std::vector<Recipe> trials = {});
  ~DeviceAccumulator();

  Gpu& gpu() const { return gpu_; }
  int64_t channels() const { return channels_; }

  // Whether a drain could find anything.
  bool may_hold_values() const { return may_hold_values_ || in_graph_ || !fault_.ok(); }

  // Whether it can never be used again, and no graph depends on it.
  bool is_spent() const { return !fault_.ok() && !in_graph_; }

  // Whether a CUDA graph may capture Add: something must have been added outside one before.
  bool is_capturable() const { return is_cleared_; }

  // Queues one kernel on `stream`, or one for every 2^30 values, and those of the trials. It
  // allocates nothing, copies nothing and does not wait. The kernel runs after those of earlier
  // calls, on whatever stream.
  //
  // If `stream` is being captured, each replay of the graph adds the box again. The program must
  // then order the replays and any other calls itself, and the memory is kept for good.
  //
  // DataLoss means that part of the box may have counted, and every later call then fails too. Any
  // other error changes nothing.
  absl::Status Add(const Box& box, StreamHandle stream);

  // Queues a drain behind all that was added, on the GPU's side stream. Calling it for several
  // accumulators before Drain lets them share one wait. Drain reports any error.
  void StartDrain();

  // Waits for the GPU, and returns all that was added since the last drain. Unimplemented, and
  // no loss, if a graph adds to it and some graph is being captured just now.
  absl::StatusOr<Summary> Drain();

 private:
  struct Memory;

  DeviceAccumulator(Gpu& gpu, int64_t channels, HistogramMode mode, std::vector<Recipe> trials,
                    Event latest);

  absl::Status Allocate();
  absl::Status AddOutsideGraph(const Box& box, StreamHandle stream);
  absl::Status Launch(const Box& box, StreamHandle stream);
  absl::Status QueueDrain();
  int64_t Unpack(Summary& summary) const;

  Gpu& gpu_;
  const int64_t channels_;
  const HistogramMode mode_;
  const std::vector<Recipe> trials_;
  const int64_t parts_;   // Slots for each channel.
  const int64_t tables_;  // At least one: the kernels always count bins.
  std::unique_ptr<Memory> memory_;
  DrainArguments layout_;              // Where everything lies in that memory.
  uint32_t* packed_count_ = nullptr;   // The host's copy of the drain's cursor.
  TrialSums* trial_sums_ = nullptr;    // One for each trial.
  TrialSums* drained_sums_ = nullptr;  // The host's copy of them.

  Event latest_;        // Follows the latest work on the state.
  absl::Status fault_;  // Why the state can no longer be trusted.
  int64_t launches_ = 0;
  bool is_cleared_ = false;
  bool may_hold_values_ = false;
  bool is_draining_ = false;
  bool added_since_drain_ = false;  // Since it was queued.
  bool in_graph_ = false;
};

}  // namespace calibrant::cuda
