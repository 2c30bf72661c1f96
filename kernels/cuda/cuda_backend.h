// The back end for NVIDIA GPUs, for values that are in host memory.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace calibrant {

// Unavailable, with the reason, if there is no such GPU, no driver, or no kernels in this build.
// Work that the GPU's memory has no room for is done on the CPU.
absl::StatusOr<std::unique_ptr<Backend>> NewCudaBackend(int ordinal);

}  // namespace calibrant
