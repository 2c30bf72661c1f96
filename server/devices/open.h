// The choice of back end, from --device.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "server/devices/race.h"

namespace calibrant {

using GpuOpener = std::function<absl::StatusOr<std::unique_ptr<Backend>>(int ordinal)>;

// `device` is auto, cpu, cuda or cuda:N. A GPU is used only if its results match
// the CPU's. Otherwise auto logs why and takes the CPU, and cuda fails. With auto, the GPU
// gets only the batches for which it is faster.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const std::string& device,
                                                    const GpuOpener& open_gpu = NewCudaBackend,
                                                    const BatchTimer& time = TimeBatch);

}  // namespace calibrant
