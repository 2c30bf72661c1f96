// What the kernels take and give. Every pointer is to device memory.
#pragma once

#include <cstdint>
#include <variant>

#include "kernels/cuda/device/tiling.h"
#include "kernels/scalar/classify.h"
#include "kernels/scalar/quantize.h"
#include "kernels/summary/moments.h"
#include "kernels/tensor/dtype.h"

namespace calibrant::cuda {

// The whole table of bins (256 KiB) does not fit shared memory. A block keeps
// this many magnitudes of each sign there: 32 binades, in 32 KiB.
inline constexpr int kWindowBins = 4096;

// Stands for a value that does not count.
inline constexpr int16_t kNoBin = INT16_MIN;

// A 16-bit count of each ValueKind, so that one addition serves all four.
struct Tallies {
  static_assert(Tiling::kMaxTileValues < 1 << 16);
  uint64_t packed;

  CALIBRANT_HOST_DEVICE void Add(ValueKind kind) {
    packed += uint64_t{1} << (16 * static_cast<int>(kind));
  }
  CALIBRANT_HOST_DEVICE int Of(ValueKind kind) const {
    return static_cast<int>(packed >> (16 * static_cast<int>(kind)) & 0xFFFF);
  }
};

struct TileSummary {
  Tallies tallies;
  ShiftedSums sums;  // Meaningless if no value counted.
};

struct SummarizeArguments {
  Tiling tiling;
  DType dtype;
  const void* values;
  const uint8_t* keep;  // A byte for each value, or null to keep all.
  ValidRange valid_range;
  TileSummary* tiles;  // Out: one for each tile.

  // A dense table to add the bins to, or null. Its counts wrap at 2^32.
  uint32_t* table;
  int window_start;  // The least magnitude in the shared window.

  // Out, or null: each value's bin. For histograms per channel, whose dense
  // tables would be larger than the values.
  int16_t* bins;
};

struct QuantizeArguments {
  Tiling tiling;
  DType dtype;
  const void* values;
  const Grid* grids;  // One for each channel.
  void* out;          // May be `values`.
};

struct GradientArguments {
  Tiling tiling;
  DType dtype;
  const void* values;
  const void* upstream;
  const Grid* grids;     // One for each channel.
  void* out;             // May be `upstream`.
  RangeGradient* tiles;  // Out: one for each tile.
};

using KernelArguments = std::variant<SummarizeArguments, QuantizeArguments, GradientArguments>;

}  // namespace calibrant::cuda
