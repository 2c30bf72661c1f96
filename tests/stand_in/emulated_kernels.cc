// Just enough of CUDA C++ to compile the project's kernels for the CPU.
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <map>

#include "kernels/cuda/device/arguments.h"
#include "tests/stand_in/block.h"
#include "tests/stand_in/kernels.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): CUDA's names.
#define __device__
#define __shared__ static  // Blocks run one at a time.
#define threadIdx (Index{stand_in::thread_index})

namespace {

struct Index {
  unsigned x = 0;
};

Index blockIdx;
Index gridDim;

void __syncthreads() { stand_in::AwaitBlock(); }
int __popc(uint32_t bits) { return std::popcount(bits); }

template <typename T>
T atomicAdd(T* address, T value) {
  return std::atomic_ref(*address).fetch_add(value, std::memory_order_relaxed);
}

void atomicOr(uint32_t* address, uint32_t bits) {
  std::atomic_ref(*address).fetch_or(bits, std::memory_order_relaxed);
}

void atomicMax(uint32_t* address, uint32_t value) {
  const std::atomic_ref greatest(*address);
  for (uint32_t seen = greatest; seen < value && !greatest.compare_exchange_weak(seen, value);) {
  }
}

// Stricter than a GPU's: all the block's threads must call it together, and not just a warp's.
template <typename T>
T __shfl_xor_sync(uint32_t /*mask*/, T mine, uint32_t lane) {
  static T offered[calibrant::cuda::kBlockThreads];
  offered[threadIdx.x] = mine;
  __syncthreads();
  const T theirs = offered[threadIdx.x ^ lane];
  __syncthreads();
  return theirs;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

std::map<std::string_view, stand_in::Kernel>& Kernels() {
  static auto& kernels = *new std::map<std::string_view, stand_in::Kernel>;
  return kernels;
}

template <typename Arguments>
bool Register(std::string_view name, int resident, void (*body)(const Arguments&)) {
  const auto run = [body](unsigned blocks, const void* bytes) {
    Arguments arguments;
    std::memcpy(&arguments, bytes, sizeof(arguments));
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
      stand_in::RunBlock([&] { body(arguments); });
  };
  return Kernels().emplace(name, stand_in::Kernel{sizeof(Arguments), resident, run}).second;
}

}  // namespace

#define CALIBRANT_DEFINE_KERNEL(name, Arguments, blocks, ...) \
  bool name = Register<Arguments>(#name, blocks, __VA_ARGS__);
#include "kernels/cuda/device/kernels.cu"  // NOLINT(bugprone-suspicious-include)

const stand_in::Kernel* stand_in::FindKernel(std::string_view name) {
  const auto found = Kernels().find(name);
  return found == Kernels().end() ? nullptr : &found->second;
}
