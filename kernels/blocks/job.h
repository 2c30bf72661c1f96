// The unit of work of a back end, for a block format.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/scalar/block.h"

namespace calibrant {

// A row-major matrix that is cut into blocks from its top left corner. Those at the other two edges
// may be smaller. All pointers are to the memory of whatever does the job.
struct BlockJob {
  BlockFormat format;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t block_rows = 1;
  int64_t block_columns = 1;

  const void* values = nullptr;  // Of `format.dtype`, a floating-point type.

  // Any of the outputs may be null, but `clipped` needs `out`.
  void* out = nullptr;           // The fake-quantized values. It may be `values`.
  uint8_t* clipped = nullptr;    // For each value, 1 if it was clipped and otherwise 0.
  BlockScale* scales = nullptr;  // For each block, in row-major order.

  int64_t count() const { return rows * columns; }
  int64_t blocks_per_row() const { return CeilDiv(columns, block_columns); }
  int64_t block_count() const { return CeilDiv(rows, block_rows) * blocks_per_row(); }

  // The same job on the values and the blocks that follow so many of each.
  BlockJob Advanced(int64_t value_count, int64_t block_count) const {
    const int64_t bytes = value_count * SizeOf(format.dtype);
    BlockJob job = *this;
    if (values != nullptr) job.values = static_cast<const std::byte*>(values) + bytes;
    if (out != nullptr) job.out = static_cast<std::byte*>(out) + bytes;
    if (clipped != nullptr) job.clipped += value_count;
    if (scales != nullptr) job.scales += block_count;
    return job;
  }

  // Up to `count` rows from `first` on. Both are multiples of `block_rows`.
  BlockJob Rows(int64_t first, int64_t count) const {
    BlockJob job = Advanced(first * columns, first / block_rows * blocks_per_row());
    job.rows = Lesser(count, rows - first);
    return job;
  }
};

}  // namespace calibrant
