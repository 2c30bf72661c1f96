// Number formats narrower than float32, and rounding to them. Every result is held in a float32.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/base/host_device.h"
#include "kernels/scalar/convert.h"
#include "kernels/tensor/dtype.h"

namespace calibrant {

// A floating-point format with subnormals.
struct Minifloat {
  float greatest;
  uint32_t least_normal_bits;  // As a float32.
  int fraction_bits;
  int bits;
};

// Each is named for its bits of exponent and of fraction.
CALIBRANT_HOST_DEVICE constexpr Minifloat E2M1() { return {6, 127 << 23, 1, 4}; }
CALIBRANT_HOST_DEVICE constexpr Minifloat E2M3() { return {7.5, 127 << 23, 3, 6}; }
CALIBRANT_HOST_DEVICE constexpr Minifloat E3M2() { return {28, (127 - 2) << 23, 2, 6}; }
CALIBRANT_HOST_DEVICE constexpr Minifloat E4M3() { return {448, (127 - 6) << 23, 3, 8}; }
CALIBRANT_HOST_DEVICE constexpr Minifloat E5M2() { return {57344, (127 - 14) << 23, 2, 8}; }
CALIBRANT_HOST_DEVICE constexpr Minifloat E5M10() { return {65504, (127 - 14) << 23, 10, 16}; }

// Ties to even, for `x` within the format's range. Adding a power of two whose
// last place is the format's makes the processor do the rounding.
CALIBRANT_HOST_DEVICE inline float RoundTo(Minifloat format, float x) {
  const uint32_t binade = Greater(MagnitudeBits(x) & kInfinityBits, format.least_normal_bits);
  const auto shift = BitCast<float>(binade + ((23U - format.fraction_bits) << 23));
  return copysignf((fabsf(x) + shift) - shift, x);
}

// What an operation with the result `x` gives in a tensor of that type. Unlike Narrow, it overflows
// to infinity. float64 counts as float32.
CALIBRANT_HOST_DEVICE inline float RoundTo(DType dtype, float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if (dtype == DType::kBFloat16) {
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0F));
    return BitCast<float>(bits);
  }
  if (dtype == DType::kFloat16)
    asm("{.reg .f16 half; cvt.rn.f16.f32 half, %0; cvt.f32.f16 %0, half;}" : "+f"(x));
  return x;
#else
  if (IsNan(x)) return x;
  if (dtype == DType::kBFloat16)
    return BitCast<float>(ShiftRounding(BitCast<uint32_t>(x), 16) << 16);
  if (dtype != DType::kFloat16) return x;
  return fabsf(x) >= kFloat16Overflow ? copysignf(INFINITY, x) : RoundTo(E5M10(), x);
#endif
}

// The bits of one of the format's finite values.
inline uint32_t CodeOf(Minifloat format, float value) {
  // A subnormal's code is the fraction of its sum with the least normal value.
  const bool is_normal = MagnitudeBits(value) >= format.least_normal_bits;
  const float normal = std::abs(value) + (is_normal ? 0 : BitCast<float>(format.least_normal_bits));
  const uint32_t steps =
      (MagnitudeBits(normal) - format.least_normal_bits) >> (23 - format.fraction_bits);
  const uint32_t sign = std::signbit(value) ? 1U << (format.bits - 1) : 0;
  return sign | (steps + (is_normal ? 1U << format.fraction_bits : 0));
}

}  // namespace calibrant
