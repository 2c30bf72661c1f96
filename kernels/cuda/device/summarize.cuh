// One pass for counts, extremes, sums and the histogram.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/device/arguments.h"
#include "kernels/cuda/device/walk.cuh"
#include "kernels/scalar/bin.h"

namespace calibrant::cuda {

// One thread's view of its block's histogram. Bins inside the window are
// counted in shared memory and the rest in the global table. Zero, which is
// half of a ReLU's output, is counted in a register.
class BlockHistogram {
 public:
  struct Shared {
    uint32_t zeros;
    uint32_t window[2 * kWindowBins];  // Positive bins, then negative ones.
  };

  // The whole block must construct one, and call Flush.
  __device__ BlockHistogram(Shared& shared, uint32_t* table, int window_start)
      : shared_(shared), table_(table), window_start_(window_start) {
    if (table_ == nullptr) return;
    if (threadIdx.x == 0) shared_.zeros = 0;
    for (uint32_t i = threadIdx.x; i < 2 * kWindowBins; i += blockDim.x) shared_.window[i] = 0;
    __syncthreads();
  }

  __device__ void Add(int bin) {
    if (table_ == nullptr) return;
    const int offset = (bin < 0 ? -bin : bin) - window_start_;
    if (bin == 0) {
      ++zeros_;
    } else if (offset >= 0 && offset < kWindowBins) {
      atomicAdd(&shared_.window[bin < 0 ? kWindowBins + offset : offset], 1U);
    } else {
      atomicAdd(&table_[kBinTableZero + bin], 1U);
    }
  }

  __device__ void Flush() {
    if (table_ == nullptr) return;
    if (zeros_ != 0) atomicAdd(&shared_.zeros, zeros_);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(&table_[kBinTableZero], shared_.zeros);
    for (uint32_t i = threadIdx.x; i < 2 * kWindowBins; i += blockDim.x) {
      if (shared_.window[i] == 0) continue;
      const int magnitude = window_start_ + static_cast<int>(i % kWindowBins);
      atomicAdd(&table_[kBinTableZero + (i < kWindowBins ? magnitude : -magnitude)],
                shared_.window[i]);
    }
  }

 private:
  Shared& shared_;
  uint32_t* table_;
  int window_start_;
  uint32_t zeros_ = 0;
};

__device__ inline void AddToSums(float x, bool is_first, ShiftedSums& sums) {
  if (is_first) sums.shift = x;
  const double distance = double{x} - sums.shift;
  sums.min = fminf(sums.min, x);
  sums.max = fmaxf(sums.max, x);
  sums.sum += distance;
  sums.squares = fma(distance, distance, sums.squares);
}

// Each thread shifted by its own first value. Moved to the tile's minimum,
// their sums simply add.
__device__ inline TileSummary MergeOverTile(const Tiling& tiling, const TileSummary& mine) {
  const ShiftedSums& sums = mine.sums;
  const float min = ReduceOverTile(tiling, sums.min, [](float a, float b) { return fminf(a, b); });
  const float max = ReduceOverTile(tiling, sums.max, [](float a, float b) { return fmaxf(a, b); });
  const double count = mine.tallies.Of(ValueKind::kCounted);
  const double move = double{sums.shift} - min;
  return {{SumOverTile(tiling, mine.tallies.packed)},
          {min, min, max, SumOverTile(tiling, sums.sum + count * move),
           SumOverTile(tiling, sums.squares + move * (2 * sums.sum + count * move))}};
}

template <typename T>
static __global__ void SummarizeKernel(SummarizeArguments args) {
  __shared__ BlockHistogram::Shared shared;
  BlockHistogram histogram(shared, args.table, args.window_start);

  ForEachTile(args.tiling, [&](int64_t index, const Tile& tile) {
    TileSummary summary = {{0}, {0, FLT_MAX, -FLT_MAX, 0, 0}};
    ForEachValue<T>(args.values, tile, [&](int64_t i, float x) {
      int bin = kNoBin;
      if (args.keep == nullptr || args.keep[i] != 0) {
        const ValueKind kind = Classify(x, args.valid_range);
        if (kind == ValueKind::kCounted) {
          AddToSums(x, summary.tallies.Of(kind) == 0, summary.sums);
          bin = BinOf(x);
          histogram.Add(bin);
        }
        summary.tallies.Add(kind);
      }
      if (args.bins != nullptr) args.bins[i] = static_cast<int16_t>(bin);
    });
    summary = MergeOverTile(args.tiling, summary);
    if (LeadsTile(args.tiling)) args.tiles[index] = summary;
  });
  histogram.Flush();
}

static inline auto KernelFor(const SummarizeArguments& args) {
  return VisitType(args.dtype, []<typename T>(T) { return &SummarizeKernel<T>; });
}

}  // namespace calibrant::cuda
