// The counts, extremes and sums that one thread gathers for one channel.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/device/tasks.cuh"

namespace calibrant::cuda {

// The sums are in double, and shifted by the first value that counted. Sums in float would save
// one instruction a value, and fail on tiny, huge and masked data.
struct Tally {
  uint32_t count = 0;
  uint32_t nan_count = 0;
  uint32_t inf_count = 0;
  uint32_t excluded_count = 0;
  ShiftedSums sums = {0, FLT_MAX, -FLT_MAX, 0, 0};

  // Announces `n` values that count, of which `x` is one. Cover and Sum must then see them.
  __device__ void Expect(uint32_t n, float x) {
    if (count == 0) sums.shift = x;
    count += n;
  }

  __device__ void Cover(float min, float max) {
    sums.min = fminf(sums.min, min);
    sums.max = fmaxf(sums.max, max);
  }

  __device__ void Sum(float x, double times = 1) {
    const double distance = double{x} - sums.shift;
    sums.sum += distance * times;
    sums.squares = fma(distance * times, distance, sums.squares);
  }

  // Adds any value, so many times. Returns whether it counts.
  __device__ bool Add(float x, ValidRange valid, uint32_t times = 1) {
    const ValueKind kind = Classify(x, valid);
    if (kind == ValueKind::kCounted) {
      Expect(times, x);
      Cover(x, x);
      Sum(x, times);
      return true;
    }
    nan_count += kind == ValueKind::kNan ? times : 0;
    inf_count += kind == ValueKind::kInfinite ? times : 0;
    excluded_count += kind == ValueKind::kExcluded ? times : 0;
    return false;
  }

  __device__ void Merge(const Tally& other) {
    Expect(other.count, other.sums.shift);
    nan_count += other.nan_count;
    inf_count += other.inf_count;
    excluded_count += other.excluded_count;
    sums.Merge(other.count, other.sums);
  }

  __device__ Moments moments() const {
    Moments moments = {{0, nan_count, inf_count, excluded_count}};
    if (count > 0) moments.Add(count, sums);
    return moments;
  }
};

// Merges the block's tallies of a task into their slots. All the block's threads must call.
__device__ inline void Commit(const SummarizeArguments& args, uint32_t part, uint32_t channel,
                              Tally tally) {
  if (MergeOverBlock(args.tasks, tally) && channel < args.geometry.channels)
    args.slots[part * args.slot_stride + channel].Merge(tally.moments());
}

}  // namespace calibrant::cuda
