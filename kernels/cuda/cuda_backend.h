// The back end for NVIDIA GPUs.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace calibrant {

// Unavailable, with the reason, if there is no such GPU, no driver, or no CUDA
// in this build.
absl::StatusOr<std::unique_ptr<Backend>> NewCudaBackend(int ordinal);

}  // namespace calibrant
