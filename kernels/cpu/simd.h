// The vector loops of the CPU back end. They work on arrays of any
// length and alignment, and know nothing of tensors.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/scalar/block.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/moments.h"
#include "kernels/tensor/dtype.h"

namespace calibrant {

// The loops count zeros in any of a dense table's first so many entries, or in
// the bin of zero. Only the sum of those, modulo 2^32, means anything.
inline constexpr int kSpareZeros = 64;

// ShiftedSums for each column of a matrix, whose shifts are its first row.
struct ColumnSums {
  std::vector<float> min;
  std::vector<float> max;
  std::vector<double> sum;
  std::vector<double> squares;
};

// A Grid for each column of a matrix.
struct ColumnGrids {
  std::vector<float> lo;
  std::vector<float> hi;
  std::vector<float> scale;
  std::vector<float> extra;
  Rule rule;
  DType precision;
};

// Adjacent values that are cut into runs of `length`, the last of which may be shorter. Run i is
// block i of a BlockBatch, or one row of it.
struct BlockRuns {
  const void* values;
  int64_t count;
  int64_t length;
};

// The Peaks and the BlockScale of several blocks, field by field, so that vectors take many at
// once.
struct BlockBatch {
  static constexpr int64_t kSize = 128;

  Peaks PeaksAt(int64_t i) const { return {below[i], above[i]}; }
  BlockScale ScaleAt(int64_t i) const {
    return {scale[i], factor[i], before[i], after[i], stored[i]};
  }

  alignas(64) uint32_t below[kSize];
  uint32_t above[kSize];
  float ratio[kSize];  // As ScaleOf takes it.
  float scale[kSize];
  float factor[kSize];
  float before[kSize];
  float after[kSize];
  float stored[kSize];
};

// The loops, compiled for one instruction set.
struct Simd {
  // Those of the best instruction set that this processor has.
  static Simd Best();

  const char* name;

  void (*widen)(DType dtype, const void* in, int64_t count, float* out);
  void (*narrow)(const float* in, int64_t count, DType dtype, void* out);

  // Sums float32, float16 or bfloat16 values, at least one. The sum is not finite
  // if some value is not; the rest is then unspecified. Unless `table` is null,
  // it also adds every value, finite or not, to that dense table of bins.
  ShiftedSums (*scan)(DType dtype, const void* x, int64_t count, uint32_t* table);
  void (*scan_columns)(const float* x, int64_t rows, int64_t width, ColumnSums& out,
                       uint32_t* table);

  // Sums each of `runs` adjacent runs of `length` values, as a scan without a table would.
  void (*sum_runs)(const float* x, int64_t runs, int64_t length, ShiftedSums* out);

  // Adds to the table as a scan does, or takes that out of it again.
  void (*count)(const float* x, int64_t count, uint32_t* table);
  void (*uncount)(const float* x, int64_t count, uint32_t* table);

  // Moves the values that count to `out`, which may be `x`, and returns how many they are. It adds
  // the rest to `others`.
  int64_t (*sift)(const float* x, int64_t count, ValidRange valid, float* out, Counts& others);

  // `out` may be `x`. With `bypass_cache` the output goes straight to memory, and
  // other threads see it only after hwy::FlushStream.
  void (*quantize)(const float* x, int64_t count, Grid grid, bool bypass_cache, float* out);

  // Quantizes x[i] by the grid of column `first + i`.
  void (*quantize_columns)(const float* x, int64_t count, const ColumnGrids& grids, int64_t first,
                           bool bypass_cache, float* out);

  void (*backpropagate)(const float* x, const float* upstream, int64_t count, Grid grid, float* out,
                        RangeGradient& range);

  // The steps of scalar/block.h. `add_block_errors` adds each run's WholeSquaredError to its entry
  // of `errors`. `quantize_blocks` prefetches the values that lie `ahead` bytes further on.
  void (*raise_peaks)(const BlockFormat& format, BlockRuns runs, BlockBatch& batch);
  void (*scale_blocks)(const BlockFormat& format, int64_t count, BlockBatch& batch);
  void (*add_block_errors)(const BlockFormat& format, BlockRuns runs, const BlockBatch& batch,
                           double* errors);
  void (*quantize_blocks)(const BlockFormat& format, BlockRuns runs, const BlockBatch& batch,
                          int64_t ahead, bool bypass_cache, void* out, uint8_t* clipped);
};

}  // namespace calibrant
