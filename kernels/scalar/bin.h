// The histogram's grid: one bin for each finite bfloat16 value. It never
// moves, so histograms add exactly.
#pragma once

#include <cstdint>

#include "kernels/base/host_device.h"
#include "kernels/scalar/convert.h"

namespace calibrant {

// A bin is a bfloat16's magnitude bits, negated for negative values, so bins
// sort as their values do. They run from -kMaxBin to kMaxBin.
inline constexpr int kMaxBin = 0x7F7F;

// A dense table of counts holds bin b at index b + kBinTableZero.
inline constexpr int kBinTableSize = 1 << 16;
inline constexpr int kBinTableZero = 1 << 15;

// The bin nearest to the finite `x`: ties to even, saturating, and -0 is 0.
CALIBRANT_HOST_DEVICE inline int BinOf(float x) {
  const auto bin = static_cast<int>(ShiftRounding(Lesser(MagnitudeBits(x), kMaxBFloat16Bits), 16));
  return x < 0 ? -bin : bin;
}

// The value at the centre of `bin`.
CALIBRANT_HOST_DEVICE inline float BinValue(int bin) {
  return Widen(BFloat16{static_cast<uint16_t>(bin < 0 ? 0x8000 - bin : bin)});
}

}  // namespace calibrant
