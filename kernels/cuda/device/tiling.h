// How a slice is shared out among GPU threads. The host uses it too, to learn
// which channel each partial result belongs to.
#pragma once

#include <cstdint>

#include "kernels/base/host_device.h"
#include "kernels/tensor/channel_layout.h"

namespace calibrant::cuda {

inline constexpr int kWarpSize = 32;

// The values begin, begin + stride, ... below end, all of one channel. May be
// empty.
struct Tile {
  int64_t channel;
  int64_t begin;
  int64_t end;
  int64_t stride;
};

// Long runs are cut into tiles, and a warp takes each. Short runs are seen as
// the columns of a matrix, and a thread takes a band of each column. Either
// way, neighbouring threads read neighbouring values.
class Tiling {
 public:
  static constexpr int64_t kMaxTileValues = 4096;

  // For `count` values, at least one, from the position `first` on.
  Tiling(ChannelLayout layout, int64_t first, int64_t count)
      : layout_(layout),
        first_(first),
        count_(count),
        by_columns_(layout.RunsShorterThan(kShortRun)) {
    if (layout.channels == 1) {
      layout_.inner = count;
      first_ = 0;
    }
    if (by_columns_) {
      width_ = Lesser(layout.RowWidth(kLeastRowWidth), count);
      size_ = width_ * CeilDiv(count, width_ * kBandRows);
    } else {
      width_ = CeilDiv(Lesser(layout_.inner, count), kMaxTileValues);
      size_ = width_ * CeilDiv(first_ % layout_.inner + count, layout_.inner);
    }
  }

  CALIBRANT_HOST_DEVICE int64_t size() const { return size_; }
  CALIBRANT_HOST_DEVICE int threads_per_tile() const { return by_columns_ ? 1 : kWarpSize; }

  CALIBRANT_HOST_DEVICE Tile operator[](int64_t index) const {
    const int64_t row = index / width_;
    const int64_t column = index % width_;
    if (by_columns_) {
      const int64_t band = row * kBandRows * width_;
      return {layout_.ChannelAt(first_ + column), band + column,
              Lesser(band + kBandRows * width_, count_), width_};
    }
    const int64_t run = row * layout_.inner - first_ % layout_.inner;
    const int64_t begin = Greater<int64_t>(run, 0) + column * kMaxTileValues;
    return {layout_.ChannelAt(first_ + run), begin,
            Lesser(Lesser(begin + kMaxTileValues, run + layout_.inner), count_), 1};
  }

 private:
  static constexpr int64_t kShortRun = 256;
  static constexpr int64_t kLeastRowWidth = 256;
  static constexpr int64_t kBandRows = 128;

  ChannelLayout layout_;
  int64_t first_;
  int64_t count_;
  bool by_columns_;
  int64_t width_ = 0;  // Columns in a row, or tiles in a run.
  int64_t size_ = 0;
};

}  // namespace calibrant::cuda
