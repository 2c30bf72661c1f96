// The loops and reductions that the kernels share. They work for any grid of
// blocks that are whole warps.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/tiling.h"
#include "kernels/scalar/convert.h"

namespace calibrant::cuda {

// Calls visit(index, tile) with this thread's share of each of its tiles. The
// lanes that share a tile all make the call.
template <typename Visitor>
__device__ void ForEachTile(const Tiling& tiling, Visitor visit) {
  const int team = tiling.threads_per_tile();
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t teams = int64_t{gridDim.x} * blockDim.x / team;
  for (int64_t index = thread / team; index < tiling.size(); index += teams) {
    Tile tile = tiling[index];
    tile.begin += thread % team;
    tile.stride *= team;
    visit(index, tile);
  }
}

// Calls visit(i, x) for each value. Loads are issued in batches, since one at a
// time cannot keep the memory busy.
template <typename T, typename Visitor>
__device__ void ForEachValue(const void* values, const Tile& tile, Visitor visit) {
  constexpr int kBatch = 8;
  for (int64_t i = tile.begin; i < tile.end; i += kBatch * tile.stride) {
    T batch[kBatch] = {};
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int64_t at = i + j * tile.stride;
      if (at < tile.end) batch[j] = static_cast<const T*>(values)[at];
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int64_t at = i + j * tile.stride;
      if (at < tile.end) visit(at, Widen(batch[j]));
    }
  }
}

// Whether this thread writes its tile's result.
__device__ inline bool LeadsTile(const Tiling& tiling) {
  return threadIdx.x % tiling.threads_per_tile() == 0;
}

// Combines `value` over the threads that share a tile, and gives all the result.
template <typename T, typename Combine>
__device__ T ReduceOverTile(const Tiling& tiling, T value, Combine combine) {
  for (int distance = tiling.threads_per_tile() / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  }
  return value;
}

template <typename T>
__device__ T SumOverTile(const Tiling& tiling, T value) {
  return ReduceOverTile(tiling, value, [](T a, T b) { return a + b; });
}

}  // namespace calibrant::cuda
