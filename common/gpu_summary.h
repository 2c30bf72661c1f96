// The part of one tensor's summary that is still on GPUs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "common/batch_view.h"
#include "kernels/cuda/device_accumulator.h"

namespace calibrant {

// It has a DeviceAccumulator on each GPU that its batches have come from. Not thread-safe.
class GpuSummary {
 public:
  // See Accumulator::Add. `axis` is the batch's channel axis, from 0.
  absl::Status Add(const CudaBatchView& batch, std::optional<int> axis, const Settings& settings);

  // The channel count of the values that it may hold, or 0 if it holds none.
  int64_t channels() const;

  // Queues the drains, so that Drain waits less. An error is left for Drain to report.
  void StartDrain();

  // Waits for the GPUs, and gives `take` all that was added to each since its last drain. DataLoss
  // means that some of it is gone. After any other error the rest is still on its GPU.
  absl::Status Drain(const std::function<void(Summary)>& take);

 private:
  // A shard that is ready to be launched.
  struct Prepared {
    cuda::Gpu* gpu = nullptr;
    cuda::StreamHandle stream = nullptr;
    std::shared_ptr<const void> kept;  // What must outlast the stream's work, or null.
    cuda::DeviceAccumulator* accumulator = nullptr;
    cuda::Box box;
  };

  // Even after an error, `out.kept` may have to be kept.
  absl::Status Prepare(const CudaBatchView& batch, const CudaBatchView::Shard& shard,
                       std::optional<int> axis, const Settings& settings, Prepared& out);
  absl::StatusOr<cuda::DeviceAccumulator*> AccumulatorOn(cuda::Gpu& gpu, int64_t channels,
                                                         const Settings& settings, bool capturing);

  std::vector<std::unique_ptr<cuda::DeviceAccumulator>> accumulators_;
};

}  // namespace calibrant
