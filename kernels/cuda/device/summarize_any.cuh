// Summaries of any tensor: any type, strides and masks, with or without a histogram for each
// channel. It locates every value on its own, so the faster kernels take what they can.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/histogram.cuh"
#include "kernels/cuda/device/tally.cuh"

namespace calibrant::cuda {

// The geometry's runs are single values. T is their type, or void for any.
template <typename T>
__device__ void SummarizeAnyLayout(const SummarizeArguments& args) {
  constexpr int kLoads = 4;
  const Geometry& geometry = args.geometry;
  Window window(args);
  ForEachTask(args.tasks, [&](const Share& share) {
    const uint32_t count = share.channel < geometry.channels ? geometry.runs : 0;
    const bool has_own_table = args.table_per_channel && count > 0;
    TableCounter table(args.tables + (has_own_table ? int64_t{share.channel} * kBinTableSize : 0));
    Tally tally;
    for (uint32_t first = share.thread; first < count; first += kLoads * share.threads) {
      uint32_t numbers[kLoads];
      Offsets at[kLoads];
      float values[kLoads];
      bool kept[kLoads];
      for (int i = 0; i < kLoads; ++i) numbers[i] = Lesser(first + i * share.threads, count - 1);
      geometry.Locate(share.channel, numbers, at);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        values[i] = Load<T>(args.values, at[i].values);
        kept[i] = first + i * share.threads < count && IsKept(args.masks, at[i]);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (!kept[i] || !tally.Add(values[i], args.valid_range)) continue;
        const int bin = BinOf(values[i]);
        if (has_own_table || !window.TryAdd(bin)) table.Add(bin);
      }
    }
    Commit(args, share.part, share.channel, tally);
  });
  window.Flush(args.tables);
}

}  // namespace calibrant::cuda
