// What the kernels take. The host and the device both compile this file, and every pointer in it is
// to memory that the GPU can reach.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/base/host_device.h"
#include "kernels/scalar/block.h"
#include "kernels/scalar/classify.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/moments.h"
#include "kernels/summary/trial_sums.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace calibrant::cuda {

inline constexpr uint32_t kBlockThreadBits = 8;
inline constexpr uint32_t kBlockThreads = 1 << kBlockThreadBits;
inline constexpr uint32_t kWarpThreads = 32;

// A launch takes no more values than this, so that its indices and counts fit 32 bits.
inline constexpr int64_t kMaxLaunchValues = int64_t{1} << 30;

// The widest load of one thread.
inline constexpr int kVectorBytes = 16;

// The quantizers take a tile at a time, with four vectors for each thread.
inline constexpr int kTileBytes = 4 * kVectorBytes * kBlockThreads;

// The columns kernel gives each thread this many adjacent channels.
inline constexpr int kColumnsPerThread = 4;

// Divides numbers below 2^31 with a multiplication, as Granlund and Montgomery do. A GPU has no
// instruction for integer division.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(value),
        shift_(std::bit_width(value_ - 1)),
        multiplier_((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1) {}

  CALIBRANT_HOST_DEVICE uint32_t value() const { return value_; }
  CALIBRANT_HOST_DEVICE uint32_t Quotient(uint32_t n) const {
    return (static_cast<uint32_t>(uint64_t{n} * multiplier_ >> 32) + n) >> shift_;
  }
  CALIBRANT_HOST_DEVICE uint32_t Remainder(uint32_t n) const { return n - Quotient(n) * value_; }

 private:
  uint32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

// One mask is the user's, and the other stands for sequence lengths.
inline constexpr int kMaxMasks = 2;

// A position in a tensor and in each of its masks, or a step in all of them. In elements.
struct Offsets {
  int64_t values = 0;
  int64_t masks[kMaxMasks] = {};

  CALIBRANT_HOST_DEVICE void Advance(int64_t steps, const Offsets& stride) {
    values += steps * stride.values;
    for (int i = 0; i < kMaxMasks; ++i) masks[i] += steps * stride.masks[i];
  }
  bool operator==(const Offsets&) const = default;
};

struct Elements {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
};

// A mask keeps the positions where its element has any of `value_bits` set. Those are all but a
// floating-point type's sign.
struct Mask {
  const void* data = nullptr;  // Null if this mask and all later ones are absent.
  uint64_t value_bits = 0;
  int element_bytes = 0;
};

// Where a tensor's values lie. Each channel has `runs` runs of `run_length` adjacent values, and
// the masks keep or drop a run as a whole.
struct Geometry {
  struct Axis {
    Divisor size;
    Offsets stride;
  };

  uint32_t channels = 1;
  uint32_t runs = 1;
  uint32_t run_length = 1;
  Offsets channel_stride;
  int rank = 0;
  Axis axes[kMaxRank];  // The axes that number the runs, the fastest first.

  // Finds the starts of several runs. Each axis is then read once for all of them.
  template <int kCount>
  CALIBRANT_HOST_DEVICE void Locate(uint32_t channel, uint32_t (&numbers)[kCount],
                                    Offsets (&starts)[kCount]) const {
    for (Offsets& start : starts) start.Advance(channel, channel_stride);
    for (int i = 0; i < rank; ++i) {
      for (int j = 0; j < kCount; ++j) {
        starts[j].Advance(axes[i].size.Remainder(numbers[j]), axes[i].stride);
        numbers[j] = axes[i].size.Quotient(numbers[j]);
      }
    }
  }

  CALIBRANT_HOST_DEVICE Offsets Locate(uint32_t channel, uint32_t run) const {
    uint32_t numbers[] = {run};
    Offsets starts[1];
    Locate(channel, numbers, starts);
    return starts[0];
  }
};

// How blocks share out channels. A task is one of the `parts` parts of `span` neighbouring
// channels, and one block does it.
struct Tasks {
  Divisor span;    // A power of two, up to kBlockThreads.
  Divisor groups;  // How many spans it takes to cover the channels.
  uint32_t parts = 1;

  CALIBRANT_HOST_DEVICE uint32_t count() const { return groups.value() * parts; }
};

struct SummarizeArguments {
  Elements values;
  Mask masks[kMaxMasks];
  ValidRange valid_range;
  Geometry geometry;
  Tasks tasks;
  Divisor warps_per_run;  // For the kernels that read by runs.

  // A task merges into slots[part * slot_stride + channel]. No other task touches that slot, so
  // the sums are added in the same order every time.
  Moments* slots = nullptr;
  uint32_t slot_stride = 0;

  // Dense tables of kBinTableSize counts: one, or one for each channel.
  uint64_t* tables = nullptr;
  bool table_per_channel = false;
};

// A drain has a block for each so many entries of the tables. Bins that are near each other then
// reach the host together.
inline constexpr uint32_t kDrainBlockEntries = 16 * kBlockThreads;

struct DrainArguments {
  Tasks tasks;  // With one part.
  uint32_t channels = 0;
  uint32_t parts = 0;
  Moments* slots = nullptr;    // Shaped [parts, channels].
  Moments* moments = nullptr;  // Out: one for each channel.

  uint64_t* tables = nullptr;
  // Out: each entry that is not zero, as its index with its count above bit `index_bits`. Entries
  // past `capacity` stay in the tables.
  uint64_t* packed = nullptr;
  uint32_t capacity = 0;
  uint32_t index_bits = 0;
  uint32_t* cursor = nullptr;  // Zero before the launch.
};

// Consecutive values of a row-major tensor, with a grid for each channel.
struct QuantizeArguments {
  Elements values;
  const void* upstream = nullptr;  // For the gradient.
  void* out = nullptr;             // May be the values, or the upstream gradient.
  uint32_t count = 0;
  uint32_t tiles = 0;  // The values begin with so many tiles that are aligned and of one channel.

  const Grid* grids = nullptr;
  RangeGradient* ranges = nullptr;  // For the gradient, which adds to them.
  Divisor channels;
  Divisor run_length;
  uint32_t first_channel = 0;
  uint32_t first_in_run = 0;

  CALIBRANT_HOST_DEVICE uint32_t ChannelOf(uint32_t index) const {
    return channels.Remainder(first_channel + run_length.Quotient(first_in_run + index));
  }
};

// A thread of the vector kernel for blocks holds this many values at a time.
inline constexpr int kBlockValuesPerThread = 16;

// A strided tensor and its masks, whose values are numbered in row-major order from `first`.
struct FilteredValues {
  Elements elements;
  Mask masks[kMaxMasks];
  ValidRange valid_range;
  Geometry geometry;  // Of one channel, with runs of one value.
  uint32_t first = 0;
};

// A BlockJob. Columns are counted in what a thread of the kernel loads: a vector, or one value.
struct BlockArguments {
  BlockFormat format;
  FilteredValues values;  // The vector kernel reads only `elements`, which are then dense.
  void* out = nullptr;
  uint8_t* clipped = nullptr;
  BlockScale* scales = nullptr;

  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t block_rows = 0;
  Divisor block_columns;
  Divisor blocks_per_row;
  uint32_t block_count = 0;
  uint32_t team_bits = 0;  // A team of 2^team_bits threads takes a block: up to a warp, or all.

  const float* tensor_peak = nullptr;  // If it is not null, NVFP4's global scale comes from it.
  TrialSums* trial = nullptr;          // If it is not null, the kernel adds to it.
  double bits_per_value = 0;           // For `trial`.
};

struct PeakArguments {
  FilteredValues values;
  uint32_t* peak = nullptr;  // Raised to the bits of the largest magnitude that counts.
};

}  // namespace calibrant::cuda
