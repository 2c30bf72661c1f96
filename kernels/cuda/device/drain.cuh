// Moves an accumulator's state out to the host, and leaves it zero.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/tasks.cuh"

namespace calibrant::cuda {

__device__ inline void DrainSlots(const DrainArguments& args) {
  ForEachTask(args.tasks, [&](const Share& share) {
    const bool exists = share.channel < args.channels;
    Moments moments;
    for (uint32_t part = share.thread; exists && part < args.parts; part += share.threads) {
      Moments& slot = args.slots[part * args.channels + share.channel];
      moments.Merge(slot);
      slot = {{}, 0, 0};
    }
    if (MergeOverBlock(args.tasks, moments) && exists) args.moments[share.channel] = moments;
  });
}

__device__ inline void DrainTables(const DrainArguments& args) {
  for (uint32_t i = threadIdx.x; i < kDrainBlockEntries; i += kBlockThreads) {
    const uint32_t index = blockIdx.x * kDrainBlockEntries + i;
    const uint64_t count = args.tables[index];
    if (count == 0) continue;
    const uint32_t place = atomicAdd(args.cursor, 1U);
    if (place >= args.capacity) return;
    args.packed[place] = count << args.index_bits | index;
    args.tables[index] = 0;
  }
}

__device__ inline void Drain(const DrainArguments& args) {
  DrainSlots(args);
  DrainTables(args);
}

}  // namespace calibrant::cuda
