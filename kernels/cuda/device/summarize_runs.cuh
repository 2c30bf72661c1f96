// Summaries of tensors whose channels have long runs of adjacent values. That includes every dense
// tensor without a channel axis.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/histogram.cuh"
#include "kernels/cuda/device/tally.cuh"

namespace calibrant::cuda {

// Offers the vectors to take_all, and if that returns false, gives their values to take_one.
template <int kLoads, typename V, typename TakeAll, typename TakeOne>
__device__ void ReadVectors(const V* first, TakeAll take_all, TakeOne take_one) {
  const Vectors<V, kLoads> vectors(first, kWarpThreads);
  if (take_all(vectors)) return;
#pragma unroll 1
  for (int i = 0; i < vectors.kValues; ++i) take_one(vectors.Reread(i));
}

// Reads a thread's share of the runs that the masks keep. A warp takes a run, or a part of one.
template <typename T, int kValues, typename TakeAll, typename TakeOne>
__device__ void ReadRuns(const SummarizeArguments& args, const Share& share, TakeAll take_all,
                         TakeOne take_one) {
  constexpr int kLoads = kValues / Vector<T>::kSize;
  constexpr uint32_t kWarpVectors = kLoads * kWarpThreads;
  const Geometry& geometry = args.geometry;
  const Divisor& warps = args.warps_per_run;
  const uint32_t lane = threadIdx.x % kWarpThreads;
  for (uint32_t turn = share.thread / kWarpThreads; turn < geometry.runs * warps.value();
       turn += share.threads / kWarpThreads) {
    const Offsets at = geometry.Locate(share.channel, warps.Quotient(turn));
    if (!IsKept(args.masks, at)) continue;

    // A run is some unaligned values, then whole vectors, and then some more values.
    const T* run = static_cast<const T*>(args.values.data) + at.values;
    const uint32_t head = -reinterpret_cast<uintptr_t>(run) % kVectorBytes / sizeof(T);
    const uint32_t count = (geometry.run_length - head) / Vector<T>::kSize;
    const auto* vectors = reinterpret_cast<const Vector<T>*>(run + head);
    const uint32_t loose = lane < head ? lane : lane + count * Vector<T>::kSize;
    if (warps.Remainder(turn) == 0 && loose < geometry.run_length)
      take_one(WidenOnDevice(run[loose]));

    uint32_t i = warps.Remainder(turn) * kWarpVectors + lane;
    for (; i + kWarpVectors - kWarpThreads < count; i += warps.value() * kWarpVectors)
      ReadVectors<kLoads>(vectors + i, take_all, take_one);
#pragma unroll 1
    for (; i < count; i += kWarpThreads) ReadVectors<1>(vectors + i, take_all, take_one);
  }
}

template <typename T>
__device__ void SummarizeRuns(const SummarizeArguments& args) {
  Window window(args);
  TableCounter table(args.tables);
  ForEachTask(args.tasks, [&](const Share& share) {
    Tally tally;
    const auto take_all = [&](const auto& vectors) {
      float min = FLT_MAX;
      float max = -FLT_MAX;
      vectors.ForEachValue([&](int /*i*/, float x) {
        min = fminf(min, x);
        max = fmaxf(max, x);
      });
      if (min < args.valid_range.min || max > args.valid_range.max) return false;
      if (!window.TryAdd(vectors, [&](float x) { table.Add(BinOf(x)); })) return false;
      tally.Expect(vectors.kValues, min);
      tally.Cover(min, max);
      vectors.ForEachValue([&](int /*i*/, float x) { tally.Sum(x); });
      return true;
    };
    ReadRuns<T, kValuesInFlight>(args, share, take_all, [&](float x) {
      if (tally.Add(x, args.valid_range) && !window.TryAdd(BinOf(x))) table.Add(BinOf(x));
    });
    Commit(args, share.part, share.channel, tally);
  });
  window.Flush(args.tables);
}

// For bfloat16 in one channel, with a block for each task. Each value is its own bin, so the loop
// only counts, and the sums and valid_range are worked out from the window afterwards.
__device__ inline void SummarizeBins(const SummarizeArguments& args) {
  Window window(args);
  TableCounter table(args.tables);
  Tally tally;
  const auto take_stray = [&](float x) {
    if (tally.Add(x, args.valid_range)) table.Add(BinOf(x));
  };
  const auto take_all = [&](const auto& vectors) { return window.TryAdd(vectors, take_stray); };
  const auto take_one = [&](float x) {
    if (!ValidRange().Holds(x) || !window.TryAdd(BinOf(x))) take_stray(x);
  };
  ForEachTask(args.tasks, [&](const Share& share) {
    ReadRuns<BFloat16, 2 * kValuesInFlight>(args, share, take_all, take_one);
  });
  window.Flush([&](int bin, uint32_t count) {
    if (tally.Add(BinValue(bin), args.valid_range, count)) AddToTable(args.tables, bin, count);
  });
  Commit(args, blockIdx.x, 0, tally);
}

}  // namespace calibrant::cuda
