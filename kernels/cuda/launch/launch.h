// The one entry into code that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/device/arguments.h"

namespace calibrant::cuda {

// Queues the kernel for `arguments`, on a grid sized to fill `multiprocessors`.
cudaError_t LaunchKernel(const KernelArguments& arguments, int multiprocessors,
                         cudaStream_t stream);

}  // namespace calibrant::cuda
