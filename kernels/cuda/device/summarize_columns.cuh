// Summaries of matrices that have a channel in each column, as on a dense tensor's last axis.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/histogram.cuh"
#include "kernels/cuda/device/tally.cuh"

namespace calibrant::cuda {

// One thread's adjacent columns. Without kFiltered, valid_range must hold every finite value.
template <typename T, bool kFiltered>
class Columns {
 public:
  using Row = Vector<T, kColumnsPerThread>;

  __device__ Columns(ValidRange valid_range, Window& window, TableCounter& table)
      : valid_range_(valid_range), window_(window), table_(table) {}

  // Adds kRows rows that lie `stride` vectors apart.
  template <int kRows>
  __device__ void Add(const Row* first, int64_t stride) {
    const Vectors<Row, kRows> rows(first, stride);
    bool are_valid = true;
    if constexpr (kFiltered) {
      rows.ForEachValue(
          [&](int /*i*/, float x) { are_valid &= x >= valid_range_.min && x <= valid_range_.max; });
    }
    if (!are_valid || !window_.TryAdd(rows, [&](float x) { table_.Add(BinOf(x)); })) {
#pragma unroll 1
      for (int i = 0; i < kRows; ++i) AddOneByOne(first[i * stride]);
      return;
    }
#pragma unroll
    for (int i = 0; i < Row::kSize; ++i) tallies_[i].Expect(kRows, rows.each[0][i]);
    rows.ForEachValue([&](int i, float x) {
      tallies_[i % Row::kSize].Cover(x, x);
      tallies_[i % Row::kSize].Sum(x);
    });
  }

  __device__ const Tally& tally(int column) const { return tallies_[column]; }

 private:
  __device__ void AddOneByOne(Row row) {
#pragma unroll
    for (int i = 0; i < Row::kSize; ++i) {
      const float x = row[i];
      if (tallies_[i].Add(x, valid_range_) && !window_.TryAdd(BinOf(x))) table_.Add(BinOf(x));
    }
  }

  ValidRange valid_range_;
  Window& window_;
  TableCounter& table_;
  Tally tallies_[Row::kSize];
};

// The tasks' channels are groups of kColumnsPerThread columns. The rows lie on the geometry's one
// axis, each aligned for a vector. Without kFiltered there are no masks.
template <typename T, bool kFiltered>
__device__ void SummarizeColumns(const SummarizeArguments& args) {
  using Row = typename Columns<T, kFiltered>::Row;
  constexpr int kRows = kValuesInFlight / Row::kSize;
  const Geometry& geometry = args.geometry;
  const Offsets& row_stride = geometry.axes[0].stride;
  const auto is_kept = [&](uint32_t row) {
    Offsets at;
    at.Advance(row, row_stride);
    return !kFiltered || IsKept(args.masks, at);
  };

  Window window(args);
  TableCounter table(args.tables);
  ForEachTask(args.tasks, [&](const Share& share) {
    Columns<T, kFiltered> columns(args.valid_range, window, table);
    const uint32_t channel = share.channel * Row::kSize;
    const int64_t width = row_stride.values / Row::kSize;
    const int64_t stride = share.threads * width;
    const Row* next =
        static_cast<const Row*>(args.values.data) + share.channel + share.thread * width;
    uint32_t row = channel < geometry.channels ? share.thread : geometry.runs;
    const auto add_one_by_one = [&](uint32_t end) {
#pragma unroll 1
      for (; row < end; row += share.threads, next += stride) {
        if (is_kept(row)) columns.template Add<1>(next, stride);
      }
    };
    while (row + (kRows - 1) * share.threads < geometry.runs) {
      bool all_kept = true;
#pragma unroll
      for (int i = 0; i < kRows; ++i) all_kept &= is_kept(row + i * share.threads);
      if (all_kept) {
        columns.template Add<kRows>(next, stride);
        row += kRows * share.threads;
        next += kRows * stride;
      } else {
        add_one_by_one(row + kRows * share.threads);
      }
    }
    add_one_by_one(geometry.runs);
#pragma unroll
    for (int i = 0; i < Row::kSize; ++i) Commit(args, share.part, channel + i, columns.tally(i));
  });
  window.Flush(args.tables);
}

}  // namespace calibrant::cuda
