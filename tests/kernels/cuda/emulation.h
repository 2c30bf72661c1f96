// Just enough of CUDA C++ to run kernels/cuda/device/ on the CPU. Each lane is
// an OS thread, so that the sanitizers see missing barriers, non-atomic updates
// and overruns. Include it before the kernels.
#pragma once

#include <array>
#include <atomic>
#include <barrier>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace emulation {

inline constexpr unsigned kWarpLanes = 32;

struct Index {
  unsigned x = 0;
};

struct Warp {
  std::barrier<> barrier{kWarpLanes};
  // Shuffles alternate between two rows, so one barrier each is enough.
  std::array<std::array<uint64_t, kWarpLanes>, 2> rows = {};
};

struct Lane {
  std::barrier<>* block = nullptr;
  Warp* warp = nullptr;
  unsigned shuffles = 0;
};

inline thread_local Lane lane;

}  // namespace emulation

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): CUDA's names.
#define __device__
#define __global__
#define __shared__ static  // Blocks run one at a time.

inline thread_local emulation::Index threadIdx, blockIdx, blockDim, gridDim;

inline void __syncthreads() { emulation::lane.block->arrive_and_wait(); }

inline uint32_t atomicAdd(uint32_t* address, uint32_t value) {
  return std::atomic_ref(*address).fetch_add(value, std::memory_order_relaxed);
}

template <typename T>
T __shfl_xor_sync(unsigned /*all_lanes*/, T value, int distance) {
  emulation::Warp& warp = *emulation::lane.warp;
  auto& row = warp.rows[emulation::lane.shuffles++ % 2];
  const unsigned me = threadIdx.x % emulation::kWarpLanes;
  std::memcpy(&row[me], &value, sizeof(T));
  warp.barrier.arrive_and_wait();
  std::memcpy(&value, &row[me ^ distance], sizeof(T));
  return value;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace emulation {

inline void Launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  std::barrier<> in_block(threads);
  std::barrier<> between_blocks(threads);
  std::deque<Warp> warps(threads / kWarpLanes);
  std::vector<std::jthread> lanes;
  for (unsigned thread = 0; thread < threads; ++thread) {
    lanes.emplace_back([&, thread] {
      lane = {&in_block, &warps[thread / kWarpLanes]};
      threadIdx.x = thread;
      blockDim.x = threads;
      gridDim.x = blocks;
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        kernel();
        between_blocks.arrive_and_wait();
      }
    });
  }
}

}  // namespace emulation
