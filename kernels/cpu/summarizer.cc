// The loops assume that every value counts, and the sums show afterwards
// whether that was true. Only a tile where it was not is sifted and summed
// again, so clean data pays nothing for NaN, infinities and valid_range.
#include "kernels/cpu/summarizer.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/cpu/tile.h"
#include "kernels/scalar/bin.h"

namespace calibrant {
namespace {

// Short runs are handled a block at a time, so that it stays in the cache.
constexpr int64_t kBlockSize = 1 << 18;
constexpr int64_t kLeastRowWidth = 256;

// For fewer values than this, scanning the dense table costs more than it saves.
constexpr int64_t kLeastDenseCount = 1024;

// Reused by each call on a thread.
struct Scratch {
  std::vector<uint32_t> table = std::vector<uint32_t>(kBinTableSize);  // Zero between calls.
  std::vector<float> block;
  std::vector<uint8_t> keep;
  ColumnSums columns;
};

class Summarizer {
 public:
  Summarizer(const Simd& simd, const Filter& filter, Summary& summary, Scratch& scratch)
      : simd_(simd), filter_(filter), summary_(summary), scratch_(scratch), tile_(simd) {}

  void Add(const Slice& slice) {
    const bool channel_histograms = summary_.histograms.size() > 1;
    if (slice.layout.RunsShorterThan(Tile::kShortRun) || channel_histograms) {
      const int64_t width = slice.layout.RowWidth(kLeastRowWidth);
      const int64_t size = width < kBlockSize ? kBlockSize / width * width : kBlockSize;
      dense_ = (channel_histograms ? std::min(size, slice.count) / slice.layout.channels
                                   : slice.count) >= kLeastDenseCount;
      for (int64_t i = 0; i < slice.count; i += size) {
        Slice block = Widened(slice.Sub(i, size));
        if (!channel_histograms) block = AddWholeRows(block, width);
        AddChannelByChannel(block);
      }
    } else {
      dense_ = slice.count >= kLeastDenseCount;
      slice.ForEachRun(Tile::kSize,
                       [&](int64_t channel, const Slice& run) { AddRun(channel, run); });
    }
    DrainTable();
  }

 private:
  Slice Widened(Slice block) {
    if (block.dtype == DType::kFloat32) return block;
    scratch_.block.resize(block.count);
    simd_.widen(block.dtype, block.data, block.count, scratch_.block.data());
    return {DType::kFloat32, scratch_.block.data(), block.count, block.first, block.layout};
  }

  // A byte for each position, or null if all are kept.
  const uint8_t* Kept(const Slice& slice) {
    if (filter_.selection == nullptr) return nullptr;
    std::vector<uint8_t>& keep = scratch_.keep;
    keep.resize(slice.count);
    filter_.selection->Expand(slice.first, slice.count, keep.data());
    return std::ranges::count(keep, 0) == 0 ? nullptr : keep.data();
  }

  bool AllCount(const ShiftedSums& sums) const {
    return std::isfinite(sums.sum) && filter_.valid_range.Holds(sums.min) &&
           filter_.valid_range.Holds(sums.max);
  }

  void AddRun(int64_t channel, const Slice& run) {
    const float* x = tile_.Read(run);
    const uint8_t* keep = Kept(run);
    if (keep == nullptr) return AddValues(channel, x, run.count);
    int64_t count = 0;
    for (int64_t i = 0; i < run.count; ++i) {
      tile_.data()[count] = x[i];
      count += keep[i] != 0;
    }
    AddValues(channel, tile_.data(), count);
  }

  // Adds the block's whole rows by columns, if all their values count. Returns
  // the part of the block that is left.
  Slice AddWholeRows(const Slice& block, int64_t width) {
    const int64_t rows = block.count / width;
    if (rows == 0 || Kept(block) != nullptr) return block;
    const auto* x = static_cast<const float*>(block.data);
    ColumnSums& columns = scratch_.columns;
    simd_.sum_columns(x, rows, width, columns);
    const auto column = [&](int64_t i) {
      return ShiftedSums{x[i], columns.min[i], columns.max[i], columns.sum[i], columns.squares[i]};
    };
    for (int64_t i = 0; i < width; ++i) {
      if (!AllCount(column(i))) return block;
    }
    for (int64_t i = 0; i < width; ++i) {
      summary_.channels[block.layout.ChannelAt(block.first + i)].Add(rows, column(i));
    }
    CountBins(0, x, rows * width);
    return block.Sub(rows * width, block.count);
  }

  // Gathers each channel's kept values of a float32 block into tiles.
  void AddChannelByChannel(const Slice& block) {
    if (block.count == 0) return;
    const auto* x = static_cast<const float*>(block.data);
    const uint8_t* keep = Kept(block);
    const auto [channels, inner] = block.layout;
    const int64_t first_run = -(block.first % inner);  // Relative to the block.
    const int64_t end = std::min(block.count, first_run + channels * inner);
    for (int64_t start = first_run; start < end; start += inner) {
      const int64_t channel = block.layout.ChannelAt(block.first + start);
      int64_t count = 0;
      for (int64_t run = start; run < block.count; run += channels * inner) {
        for (int64_t i = std::max<int64_t>(run, 0); i < std::min(run + inner, block.count); ++i) {
          tile_.data()[count] = x[i];
          count += keep == nullptr || keep[i] != 0;
          if (count == Tile::kSize) AddValues(channel, tile_.data(), std::exchange(count, 0));
        }
      }
      AddValues(channel, tile_.data(), count);
    }
  }

  // Adds at most a tile of kept values. `x` may be the tile itself.
  void AddValues(int64_t channel, const float* x, int64_t count) {
    if (count == 0) return;
    Moments& moments = summary_.channels[channel];
    ShiftedSums sums = simd_.sum(x, count);
    if (!AllCount(sums)) {
      count = Sift(x, count, moments);
      if (count == 0) return;
      x = tile_.data();
      sums = simd_.sum(x, count);
    }
    moments.Add(count, sums);
    CountBins(channel, x, count);
  }

  // Moves the values that count to the tile, and tallies the others.
  int64_t Sift(const float* x, int64_t count, Counts& others) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (const ValueKind kind = Classify(x[i], filter_.valid_range); kind == ValueKind::kCounted) {
        tile_.data()[kept++] = x[i];
      } else {
        others.Tally(kind);
      }
    }
    return kept;
  }

  void CountBins(int64_t channel, const float* x, int64_t count) {
    Histogram* histogram = summary_.HistogramOf(channel);
    if (histogram == nullptr) return;
    if (!dense_) {
      for (int64_t i = 0; i < count; ++i) histogram->Add(BinOf(x[i]));
      return;
    }
    if (histogram != table_owner_) DrainTable();
    table_owner_ = histogram;
    simd_.count_bins(x, count, scratch_.table.data());
  }

  void DrainTable() {
    if (table_owner_ != nullptr) table_owner_->Drain(scratch_.table.data());
    table_owner_ = nullptr;
  }

  const Simd& simd_;
  const Filter& filter_;
  Summary& summary_;
  Scratch& scratch_;
  bool dense_ = false;                // Whether bins are counted in the table.
  Histogram* table_owner_ = nullptr;  // Whose counts the table holds.
  Tile tile_;
};

}  // namespace

void SummarizeOnThisThread(const Simd& simd, const Slice& slice, const Filter& filter,
                           Summary& summary) {
  thread_local Scratch scratch;
  Summarizer(simd, filter, summary, scratch).Add(slice);
}

}  // namespace calibrant
