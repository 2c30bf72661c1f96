// Conversions between each element type and float32, in which all arithmetic
// is done. The 16-bit ones use integer operations, so that every processor
// gives the same bits.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/base/host_device.h"

namespace calibrant {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// Bit patterns of float32.
inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr uint32_t kInfinityBits = 0x7F800000;
inline constexpr uint32_t kMaxBFloat16Bits = 0x7F7F0000;
inline constexpr uint32_t kMaxFloat16Bits = 0x477FE000;        // 65,504
inline constexpr uint32_t kMinNormalFloat16Bits = 0x38800000;  // 2^-14
// The exponent biases of float32 and float16 differ by 127 - 15.
inline constexpr uint32_t kFloat16Rebias = 112U << 23;

// The least magnitude that rounds past the largest float16.
inline constexpr float kFloat16Overflow = 65520;

CALIBRANT_HOST_DEVICE inline uint32_t MagnitudeBits(float x) {
  return BitCast<uint32_t>(x) & ~kSignBit;
}

CALIBRANT_HOST_DEVICE inline bool IsNan(float x) { return MagnitudeBits(x) > kInfinityBits; }

// `bits >> shift`, rounded to nearest with ties to even.
CALIBRANT_HOST_DEVICE inline uint32_t ShiftRounding(uint32_t bits, int shift) {
  return (bits + ((1U << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift;
}

// Exact for the 16-bit types. Wider ones round to nearest.
template <typename T>
CALIBRANT_HOST_DEVICE float Widen(T x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return BitCast<float>(uint32_t{x.bits} << 16);
  } else if constexpr (std::is_same_v<T, Float16>) {
    const uint32_t magnitude = x.bits & 0x7FFFU;
    uint32_t bits = (magnitude << 13) + kFloat16Rebias;
    if (magnitude >= 0x7C00) bits += kFloat16Rebias;  // Infinity and NaN.
    if (magnitude < 0x0400) bits = BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return BitCast<float>(bits | (x.bits & 0x8000U) << 16);
  } else {
    return static_cast<float>(x);
  }
}

// The same value, in a type that has arithmetic.
template <typename T>
CALIBRANT_HOST_DEVICE auto AsNumber(T x) {
  if constexpr (std::is_class_v<T>) {
    return Widen(x);
  } else {
    return x;
  }
}

// Rounds to nearest, ties to even. A finite value saturates at the type's
// largest finite value; infinities and NaN stay what they are.
template <typename T>
CALIBRANT_HOST_DEVICE T Narrow(float x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x;
  } else {
    const uint32_t sign = (BitCast<uint32_t>(x) & kSignBit) >> 16;
    const uint32_t magnitude = MagnitudeBits(x);
    uint32_t bits = 0;
    if constexpr (std::is_same_v<T, BFloat16>) {
      bits = ShiftRounding(Lesser(magnitude, kMaxBFloat16Bits), 16);
      if (magnitude >= kInfinityBits) bits = IsNan(x) ? 0x7FC0 : 0x7F80;
    } else if (magnitude >= kInfinityBits) {
      bits = IsNan(x) ? 0x7E00 : 0x7C00;
    } else if (magnitude < kMinNormalFloat16Bits) {
      // Floats beside 0.5 are 2^-24 apart, like float16's subnormals.
      bits = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5F) - BitCast<uint32_t>(0.5F);
    } else {
      bits = ShiftRounding(Lesser(magnitude, kMaxFloat16Bits) - kFloat16Rebias, 13);
    }
    return T{static_cast<uint16_t>(sign | bits)};
  }
}

}  // namespace calibrant
