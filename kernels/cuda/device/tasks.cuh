// How a block goes through its tasks, and merges what its threads found.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/arguments.h"

namespace calibrant::cuda {

// One thread's share of a task. The threads of all the parts of a channel are numbered from 0.
struct Share {
  uint32_t channel;  // Past the last channel, if the span reaches beyond it.
  uint32_t part;
  uint32_t thread;
  uint32_t threads;
};

// All the threads of a block call visit(share) for each of its tasks.
template <typename Visitor>
__device__ void ForEachTask(const Tasks& tasks, Visitor visit) {
  const uint32_t depth = tasks.span.Quotient(kBlockThreads);
  for (uint32_t task = blockIdx.x; task < tasks.count(); task += gridDim.x) {
    const uint32_t part = tasks.groups.Quotient(task);
    visit(
        Share{tasks.groups.Remainder(task) * tasks.span.value() + tasks.span.Remainder(threadIdx.x),
              part, part * depth + tasks.span.Quotient(threadIdx.x), tasks.parts * depth});
  }
}

// Merges the values of the threads that have the same channel, always in the same order. Returns
// true to the one thread of each channel that holds the result. All the block's threads must call.
template <typename T>
__device__ bool MergeOverBlock(const Tasks& tasks, T& mine) {
  struct Words {  // Shared memory takes no type that has a constructor.
    uint64_t words[sizeof(T) / 8];
  };
  constexpr uint32_t kHalf = kBlockThreads / 2;
  __shared__ Words handed[kHalf];
  __syncthreads();
  // In each round the upper half hands its values to the lower. From the second round on, a thread
  // writes an entry that only it can have read before, so one barrier a round is enough.
#pragma unroll 1
  for (uint32_t half = kHalf; half >= tasks.span.value(); half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half)
      handed[threadIdx.x % kHalf] = BitCast<Words>(mine);
    __syncthreads();
    if (threadIdx.x < half) mine.Merge(BitCast<T>(handed[(threadIdx.x + half) % kHalf]));
  }
  return threadIdx.x < tasks.span.value();
}

}  // namespace calibrant::cuda
