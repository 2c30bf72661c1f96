// The threads that share one block of a block format.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/arguments.h"

namespace calibrant::cuda {

// Gives each of 2^bits adjacent threads the combination of all their values. They are at most a
// warp, or else all the threads. Every thread of the CUDA block must call it.
template <typename T, typename Combine>
__device__ T CombineOverTeam(uint32_t bits, T mine, Combine combine) {
#pragma unroll 1
  for (uint32_t lane = Lesser(1U << bits, kWarpThreads) / 2; lane > 0; lane /= 2)
    mine = combine(mine, __shfl_xor_sync(~0U, mine, lane));
  if (1U << bits <= kWarpThreads) return mine;

  __shared__ T of_warps[kBlockThreads / kWarpThreads];
  __syncthreads();
  if (threadIdx.x % kWarpThreads == 0) of_warps[threadIdx.x / kWarpThreads] = mine;
  __syncthreads();
  mine = of_warps[0];
  for (uint32_t i = 1; i < kBlockThreads / kWarpThreads; ++i) mine = combine(mine, of_warps[i]);
  return mine;
}

__device__ inline uint32_t GreatestOverTeam(uint32_t bits, uint32_t mine) {
  return CombineOverTeam(bits, mine, [](uint32_t a, uint32_t b) { return Greater(a, b); });
}

__device__ inline double SumOverTeam(uint32_t bits, double mine) {
  return CombineOverTeam(bits, mine, [](double a, double b) { return a + b; });
}

// One thread's view of a block. The block's places are numbered in row-major order, as if it were
// whole. A team past the last block has one without places.
class TeamBlock {
 public:
  __device__ TeamBlock(const BlockArguments& args, uint32_t number) : args_(args), number_(number) {
    const uint32_t top = args.blocks_per_row.Quotient(number) * args.block_rows;
    const uint32_t left = args.blocks_per_row.Remainder(number) * args.block_columns.value();
    corner_ = top * args.columns + left;
    height_ = number < args.block_count ? Lesser(args.block_rows, args.rows - top) : 0;
    width_ = Lesser(args.block_columns.value(), args.columns - left);
  }

  __device__ uint32_t number() const { return number_; }
  __device__ uint32_t team_size() const { return 1U << args_.team_bits; }
  __device__ uint32_t member() const { return threadIdx.x & (team_size() - 1); }
  __device__ uint32_t place_count() const { return height_ * args_.block_columns.value(); }
  __device__ uint32_t filled_count() const { return height_ * width_; }

  // Whether the matrix reaches the place, and if so its index there.
  __device__ bool Find(uint32_t place, uint32_t& index) const {
    const uint32_t row = args_.block_columns.Quotient(place);
    const uint32_t column = place - row * args_.block_columns.value();
    index = corner_ + row * args_.columns + column;
    return row < height_ && column < width_;
  }

  // Every thread of the CUDA block must call it.
  __device__ Peaks Combined(Peaks mine) const {
    if (!args_.format.symmetric) mine.below = GreatestOverTeam(args_.team_bits, mine.below);
    return {mine.below, GreatestOverTeam(args_.team_bits, mine.above)};
  }

 private:
  const BlockArguments& args_;
  uint32_t number_;
  uint32_t corner_;
  uint32_t height_;
  uint32_t width_;
};

// All the threads of a CUDA block call visit(block) equally often.
template <typename Visitor>
__device__ void ForEachTeamBlock(const BlockArguments& args, Visitor visit) {
  const uint32_t teams = kBlockThreads >> args.team_bits;
  for (uint32_t first = blockIdx.x * teams; first < args.block_count; first += gridDim.x * teams)
    visit(TeamBlock(args, first + (threadIdx.x >> args.team_bits)));
}

}  // namespace calibrant::cuda
