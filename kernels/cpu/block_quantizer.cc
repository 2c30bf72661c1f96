// A strip is a few blocks side by side. It comes from memory once, for its peaks, and is small
// enough to stay in the cache for the passes that follow.
#include "kernels/cpu/block_quantizer.h"

#include <algorithm>
#include <array>

namespace calibrant {
namespace {

// The values in one row of a strip, unless a single block is wider.
constexpr int64_t kStripColumns = 4096;

class Strip {
 public:
  // The first `columns` of the first `rows` of the job.
  Strip(const Simd& simd, const BlockJob& job, int64_t rows, int64_t columns)
      : simd_(simd),
        job_(job),
        rows_(rows),
        columns_(columns),
        count_(CeilDiv(columns, job.block_columns)),
        stride_(job.columns * SizeOf(job.format.dtype)) {}

  void Quantize(bool bypass_cache, BlockBatch& batch) const {
    std::ranges::fill(batch.below, 0);
    std::ranges::fill(batch.above, 0);
    for (int64_t row = 0; row < rows_; ++row) simd_.raise_peaks(job_.format, RunsOf(row), batch);
    if (job_.format.search.count > 0) ChooseRatios(batch);
    simd_.scale_blocks(job_.format, count_, batch);
    for (int64_t i = 0; i < count_ && job_.scales != nullptr; ++i)
      job_.scales[i] = batch.ScaleAt(i);

    const int64_t to_next_strip = columns_ * SizeOf(job_.format.dtype);
    for (int64_t row = 0; row < rows_ && job_.out != nullptr; ++row) {
      simd_.quantize_blocks(job_.format, RunsOf(row), batch, to_next_strip, bypass_cache,
                            static_cast<std::byte*>(job_.out) + row * stride_,
                            job_.clipped != nullptr ? job_.clipped + row * job_.columns : nullptr);
    }
  }

 private:
  using Errors = std::array<double, BlockBatch::kSize>;

  BlockRuns RunsOf(int64_t row) const {
    return {static_cast<const std::byte*>(job_.values) + row * stride_, columns_,
            job_.block_columns};
  }

  Errors ErrorsAt(float ratio, BlockBatch& batch) const {
    std::ranges::fill(batch.ratio, ratio);
    simd_.scale_blocks(job_.format, count_, batch);
    Errors errors = {};
    for (int64_t row = 0; row < rows_; ++row)
      simd_.add_block_errors(job_.format, RunsOf(row), batch, errors.data());
    return errors;
  }

  // ChooseScale, for all the blocks at once.
  void ChooseRatios(BlockBatch& batch) const {
    std::array<float, BlockBatch::kSize> best;
    best.fill(1);
    Errors least = ErrorsAt(1, batch);
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t width = std::min(job_.block_columns, columns_ - i * job_.block_columns);
      least[i] = ErrorToBeat(least[i], static_cast<double>(rows_ * width));
    }
    const ScaleSearch& search = job_.format.search;
    for (int step = 0; step < search.count; ++step) {
      const Errors errors = ErrorsAt(search.Ratio(step), batch);
      for (int64_t i = 0; i < count_; ++i) {
        if (!(errors[i] < least[i])) continue;
        least[i] = errors[i];
        best[i] = search.Ratio(step);
      }
    }
    std::ranges::copy(best, batch.ratio);
  }

  const Simd& simd_;
  const BlockJob& job_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t count_;   // Of blocks.
  const int64_t stride_;  // From one row to the next, in bytes.
};

}  // namespace

void QuantizeBlocksOnThisThread(const Simd& simd, BlockJob job, bool bypass_cache) {
  // Rows of one block each are a single row of them all.
  if (job.block_rows == 1 && job.block_columns == job.columns) {
    job.columns = job.count();
    job.rows = 1;
  }
  const int64_t blocks =
      std::clamp<int64_t>(kStripColumns / job.block_columns, 1, BlockBatch::kSize);
  const int64_t width = blocks * job.block_columns;
  BlockBatch batch;
  std::ranges::fill(batch.ratio, 1);
  for (int64_t top = 0; top < job.rows; top += job.block_rows) {
    const BlockJob band = job.Rows(top, job.block_rows);
    for (int64_t left = 0; left < job.columns; left += width) {
      Strip(simd, band.Advanced(left, left / job.block_columns), band.rows,
            std::min(width, job.columns - left))
          .Quantize(bypass_cache, batch);
    }
  }
}

}  // namespace calibrant
