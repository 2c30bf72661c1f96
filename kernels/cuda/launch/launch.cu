#include "kernels/cuda/device/quantize.cuh"
#include "kernels/cuda/device/summarize.cuh"
#include "kernels/cuda/launch/launch.h"

namespace calibrant::cuda {
namespace {

constexpr int kBlockThreads = 256;

// Blocks stay and loop over tiles, so each clears and flushes its window once.
template <typename Arguments>
cudaError_t Launch(const Arguments& arguments, int multiprocessors, cudaStream_t stream) {
  const auto kernel = KernelFor(arguments);
  int resident = 0;
  const cudaError_t error =
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kBlockThreads, 0);
  if (error != cudaSuccess) return error;
  const int64_t threads = arguments.tiling.size() * arguments.tiling.threads_per_tile();
  const auto blocks = static_cast<unsigned>(
      Lesser(CeilDiv(threads, kBlockThreads), int64_t{resident} * multiprocessors));
  kernel<<<blocks, kBlockThreads, 0, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace

cudaError_t LaunchKernel(const KernelArguments& arguments, int multiprocessors,
                         cudaStream_t stream) {
  return std::visit([&](const auto& each) { return Launch(each, multiprocessors, stream); },
                    arguments);
}

}  // namespace calibrant::cuda
