// The loops assume that every value counts, and the sums show afterwards
// whether that was true. Only a tile where it was not is taken back, sifted and
// scanned again, so clean data pays nothing for NaN, infinities and valid_range.
#include "kernels/cpu/summarizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/cpu/tile.h"
#include "kernels/scalar/bin.h"

namespace calibrant {
namespace {

// Short runs are handled a block at a time, so that it stays in the cache.
constexpr int64_t kBlockSize = 1 << 19;
constexpr int64_t kLeastRowWidth = 256;

// Each column of a block has a cost of its own, so a block of wide rows may grow to have this many.
constexpr int64_t kWantedRows = 32;
constexpr int64_t kMaxBlockSize = 1 << 21;

// Runs of this length are summed faster one by one than by columns, however many rows there are.
constexpr int64_t kLeastRunAlone = 32;

// For fewer values than this, draining the dense table costs more than it saves.
constexpr int64_t kLeastDenseCount = 1024;

// Reused by each call on a thread.
struct Scratch {
  std::vector<uint32_t> table = std::vector<uint32_t>(kBinTableSize);  // Zero between calls.
  std::vector<float> block;
  std::vector<uint8_t> keep;
  ColumnSums columns;
  std::vector<ShiftedSums> runs;
};

class Summarizer {
 public:
  Summarizer(const Simd& simd, const Filter& filter, Summary& summary, Scratch& scratch)
      : simd_(simd), filter_(filter), summary_(summary), scratch_(scratch), tile_(simd) {}

  void Add(const Slice& slice) {
    if (summary_.histograms.size() > 1) {
      const int64_t size = BlockSize(slice.layout, /*wanted_rows=*/1);
      dense_ = std::min(size, slice.count) / slice.layout.channels >= kLeastDenseCount;
      for (int64_t i = 0; i < slice.count; i += size)
        AddChannelByChannel(Widened(slice.Sub(i, size)));
      return DrainTable();
    }
    dense_ = slice.count >= kLeastDenseCount;
    if (slice.layout.RunsShorterThan(Tile::kShortRun)) {
      const int64_t size = BlockSize(slice.layout, kWantedRows);
      for (int64_t i = 0; i < slice.count; i += size) AddShortRuns(slice.Sub(i, size));
    } else {
      slice.ForEachRun(Tile::kSize,
                       [&](int64_t channel, const Slice& run) { AddRun(channel, run); });
    }
    DrainTable();
  }

 private:
  static int64_t BlockSize(ChannelLayout layout, int64_t wanted_rows) {
    const int64_t width = layout.RowWidth(kLeastRowWidth);
    const int64_t size = std::clamp(wanted_rows * width, kBlockSize, kMaxBlockSize);
    return width < size ? size / width * width : size;
  }

  // Tries the quick ways, which need every value to count, and gives what they leave to the slow.
  void AddShortRuns(Slice block) {
    if (Kept(block) == nullptr) {
      const int64_t width = block.layout.RowWidth(kLeastRowWidth);
      const int64_t inner = block.layout.inner;
      if (inner < kLeastRunAlone && block.count / width * 4 >= inner)
        block = AddWholeRows(Widened(block), width);
      block = AddRunByRun(block);
    }
    AddChannelByChannel(Widened(block));
  }

  Slice Widened(Slice block) {
    if (block.dtype == DType::kFloat32 || block.count == 0) return block;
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
    const uint8_t* keep = Kept(run);
    if (keep == nullptr && run.dtype <= DType::kBFloat16) return AddValues(channel, run);
    const float* x = tile_.Read(run);
    if (keep == nullptr) return AddTile(channel, run.count);
    int64_t count = 0;
    for (int64_t i = 0; i < run.count; ++i) {
      tile_.data()[count] = x[i];
      count += keep[i] != 0;
    }
    AddTile(channel, count);
  }

  // Adds the block's whole rows by columns, if all their values count. Returns
  // the part of the block that is left.
  Slice AddWholeRows(const Slice& block, int64_t width) {
    const int64_t rows = block.count / width;
    if (rows == 0 || Kept(block) != nullptr) return block;
    const auto* x = static_cast<const float*>(block.data);
    ColumnSums& columns = scratch_.columns;
    uint32_t* table = hopeful_ ? TableFor(0) : nullptr;
    simd_.scan_columns(x, rows, width, columns, table);
    const auto column = [&](int64_t i) {
      return ShiftedSums{x[i], columns.min[i], columns.max[i], columns.sum[i], columns.squares[i]};
    };
    for (int64_t i = 0; i < width; ++i) {
      hopeful_ = AllCount(column(i));
      if (hopeful_) continue;
      if (table != nullptr) simd_.uncount(x, rows * width, table);
      return block;
    }
    if (table == nullptr) CountBins(0, x, rows * width);
    // A channel's columns are merged first, which takes no division.
    const auto [channels, inner] = block.layout;
    int64_t channel = block.layout.ChannelAt(block.first);
    for (int64_t start = 0, end = inner - block.first % inner; start < width; end += inner) {
      ShiftedSums sums = column(start);
      const int64_t length = std::min(end, width) - start;
      for (int64_t i = 1; i < length; ++i) sums.Merge(static_cast<double>(rows), column(start + i));
      Accept(channel, rows * length, sums);
      channel = channel + 1 == channels ? 0 : channel + 1;
      start += length;
    }
    return block.Sub(rows * width, block.count);
  }

  // Adds a tile of runs at a time, for as long as all their values count. Returns the part of the
  // block that is left.
  Slice AddRunByRun(Slice block) {
    const auto [channels, inner] = block.layout;
    std::vector<ShiftedSums>& sums = scratch_.runs;
    while (block.count > 0) {
      const int64_t length = block.layout.RunAt(block.first, block.count);
      sums.resize(length < inner ? 1 : std::min(block.count, Tile::kSize) / inner);
      const Slice part = block.Sub(0, std::ssize(sums) * length);
      const float* x = tile_.Read(part);
      simd_.sum_runs(x, std::ssize(sums), length, sums.data());
      if (!std::ranges::all_of(sums, [&](const ShiftedSums& run) { return AllCount(run); })) break;
      CountBins(0, x, part.count);
      int64_t channel = block.layout.ChannelAt(block.first);
      for (const ShiftedSums& run : sums) {
        Accept(channel, length, run);
        channel = channel + 1 == channels ? 0 : channel + 1;
      }
      block = block.Sub(part.count, block.count);
    }
    return block;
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
          if (count == Tile::kSize) AddTile(channel, std::exchange(count, 0));
        }
      }
      AddTile(channel, count);
    }
  }

  void AddTile(int64_t channel, int64_t count) {
    AddValues(channel, {DType::kFloat32, tile_.data(), count});
  }

  // Adds at most a tile of kept values, of a type that can be scanned.
  void AddValues(int64_t channel, const Slice& values) {
    if (values.count == 0) return;
    uint32_t* table = hopeful_ ? TableFor(channel) : nullptr;
    ShiftedSums sums = simd_.scan(values.dtype, values.data, values.count, table);
    int64_t count = values.count;
    hopeful_ = AllCount(sums);
    if (!hopeful_) {
      const float* x = tile_.Read(values);
      if (table != nullptr) simd_.uncount(x, count, table);
      count = simd_.sift(x, count, filter_.valid_range, tile_.data(), summary_.channels[channel]);
      if (count == 0) return;
      table = TableFor(channel);
      sums = simd_.scan(DType::kFloat32, tile_.data(), count, table);
    }
    if (table == nullptr && !summary_.histograms.empty())
      CountBins(channel, hopeful_ ? tile_.Read(values) : tile_.data(), count);
    Accept(channel, count, sums);
  }

  // Takes the sums of values whose bins have been counted.
  void Accept(int64_t channel, int64_t count, const ShiftedSums& sums) {
    summary_.channels[channel].Add(count, sums);
    in_table_.count += count;
    in_table_.min = std::min(in_table_.min, sums.min);
    in_table_.max = std::max(in_table_.max, sums.max);
  }

  // For values that count, and were scanned without a table.
  void CountBins(int64_t channel, const float* x, int64_t count) {
    if (uint32_t* table = TableFor(channel)) {
      simd_.count(x, count, table);
    } else if (Histogram* histogram = summary_.HistogramOf(channel)) {
      histogram->ReserveListed(std::min<size_t>(count, Histogram::kMaxListed));
      for (int64_t i = 0; i < count; ++i) histogram->Add(BinOf(x[i]));
    }
  }

  // The dense table, made ready for the channel's bins. Null if they are not counted there.
  uint32_t* TableFor(int64_t channel) {
    Histogram* histogram = dense_ ? summary_.HistogramOf(channel) : nullptr;
    if (histogram != table_owner_) DrainTable();
    table_owner_ = histogram;
    return histogram != nullptr ? scratch_.table.data() : nullptr;
  }

  void DrainTable() {
    const Moments held = std::exchange(in_table_, {});
    if (table_owner_ == nullptr) return;
    uint32_t* table = scratch_.table.data();
    table[kBinTableZero] += std::accumulate(table, table + kSpareZeros, 0U);
    std::fill_n(table, kSpareZeros, 0);
    table_owner_->Drain(table, held.count, BinOf(held.min), BinOf(held.max));
  }

  const Simd& simd_;
  const Filter& filter_;
  Summary& summary_;
  Scratch& scratch_;
  bool dense_ = false;                // Whether bins are counted in the table.
  Histogram* table_owner_ = nullptr;  // Whose counts the table holds.
  Moments in_table_;                  // Their count and extremes.
  bool hopeful_ = true;               // Whether all the values of the last scan counted.
  Tile tile_;
};

}  // namespace

void SummarizeOnThisThread(const Simd& simd, const Slice& slice, const Filter& filter,
                           Summary& summary) {
  thread_local Scratch scratch;
  Summarizer(simd, filter, summary, scratch).Add(slice);
}

}  // namespace calibrant
