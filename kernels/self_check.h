// Tries a back end before it is trusted with data.
#pragma once

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "kernels/cuda/gpu.h"

namespace calibrant {

// Runs each kind of kernel on made-up values and compares with the reference back end.
// The error names the first case that differs.
absl::Status CheckAgainstReference(Backend& backend);

// Checks a GPU's back end in that way at the first call, and gives later ones the same verdict.
absl::Status CheckGpuOnce(cuda::Gpu& gpu);

}  // namespace calibrant
