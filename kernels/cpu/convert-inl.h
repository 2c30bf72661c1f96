// The rules of scalar/convert.h and scalar/minifloat.h, on vectors. Highway's own conversions
// truncate bfloat16, and on some targets lose float16's infinities and NaN.
#if defined(CALIBRANT_CONVERT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CALIBRANT_CONVERT_INL_H
#undef CALIBRANT_CONVERT_INL_H
#else
#define CALIBRANT_CONVERT_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/scalar/convert.h"
#include "kernels/scalar/minifloat.h"
#include "kernels/tensor/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Bit patterns are held in signed lanes, which every target can compare.
using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Rebind<uint16_t, Floats>;
using FloatVec = hn::Vec<Floats>;
using IntVec = hn::Vec<Ints>;

HWY_INLINE int64_t FloatLanes() { return static_cast<int64_t>(hn::Lanes(Floats())); }
HWY_INLINE IntVec Bits(uint32_t bits) { return hn::Set(Ints(), static_cast<int32_t>(bits)); }
HWY_INLINE IntVec BitsOf(FloatVec x) { return hn::BitCast(Ints(), x); }
HWY_INLINE IntVec MagnitudeOf(FloatVec x) { return hn::And(BitsOf(x), Bits(~kSignBit)); }

template <int kShift>
HWY_INLINE IntVec ShiftRoundingVec(IntVec bits) {
  const IntVec odd = hn::And(hn::ShiftRight<kShift>(bits), Bits(1));
  return hn::ShiftRight<kShift>(hn::Add(hn::Add(bits, Bits((1U << (kShift - 1)) - 1)), odd));
}

// The magnitude bits of the nearest finite bfloat16.
HWY_INLINE IntVec NearestBFloat16(FloatVec x) {
  return ShiftRoundingVec<16>(hn::Min(MagnitudeOf(x), Bits(kMaxBFloat16Bits)));
}

HWY_INLINE FloatVec Splat(float x) { return hn::Set(Floats(), x); }
HWY_INLINE FloatVec AsFloats(IntVec bits) { return hn::BitCast(Floats(), bits); }

// As rintf. Where Highway has no instruction for it, a zero result loses its sign.
HWY_INLINE FloatVec Rint(FloatVec x) {
  constexpr bool kIsNative = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4;
  return kIsNative ? hn::Round(x) : hn::CopySign(hn::Round(x), x);
}

// Adding one and a half times the power of two rounds a value of either sign, but a zero result
// loses its sign.
HWY_INLINE FloatVec RoundVecTo(Minifloat format, FloatVec x) {
  const IntVec binade =
      hn::Max(hn::And(BitsOf(x), Bits(kInfinityBits)), Bits(format.least_normal_bits));
  const FloatVec shift =
      AsFloats(hn::Add(binade, Bits((23U - format.fraction_bits) << 23 | 1U << 22)));
  return hn::OrAnd(hn::Sub(hn::Add(x, shift), shift), x, hn::SignBit(Floats()));
}

// For bfloat16, the low half of a NaN must be zero. It is, unless the NaN came from a float32.
HWY_INLINE FloatVec RoundVecTo(DType dtype, FloatVec x) {
  if (dtype == DType::kBFloat16) {
    const IntVec odd = hn::And(hn::ShiftRight<16>(BitsOf(x)), Bits(1));
    return AsFloats(hn::And(hn::Add(hn::Add(BitsOf(x), Bits(0x7FFF)), odd), Bits(0xFFFF0000)));
  }
  if (dtype != DType::kFloat16) return x;
  return hn::IfThenElse(hn::Ge(hn::Abs(x), Splat(kFloat16Overflow)),
                        hn::CopySignToAbs(Splat(INFINITY), x), RoundVecTo(E5M10(), x));
}

template <typename T>
HWY_INLINE FloatVec LoadHalves(const T* in) {
  const IntVec half = hn::PromoteTo(Ints(), hn::LoadU(Shorts(), &in->bits));
  const IntVec shifted = hn::ShiftLeft<16>(half);
  if constexpr (std::is_same_v<T, BFloat16>) return hn::BitCast(Floats(), shifted);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2  // These have an instruction for it.
  const hn::Rebind<hwy::float16_t, Floats> halves;
  return hn::PromoteTo(Floats(), hn::BitCast(halves, hn::LoadU(Shorts(), &in->bits)));
#endif

  const IntVec magnitude = hn::And(half, Bits(0x7FFF));
  const IntVec rebias = hn::IfThenElse(hn::Lt(magnitude, Bits(0x7C00)), Bits(kFloat16Rebias),
                                       Bits(2 * kFloat16Rebias));
  const FloatVec subnormal =
      hn::Mul(hn::ConvertTo(Floats(), magnitude), hn::Set(Floats(), 0x1p-24F));
  const IntVec bits = hn::IfThenElse(hn::Lt(magnitude, Bits(0x0400)), BitsOf(subnormal),
                                     hn::Add(hn::ShiftLeft<13>(magnitude), rebias));
  return hn::BitCast(Floats(), hn::Or(bits, hn::And(shifted, Bits(kSignBit))));
}

template <typename T>
HWY_INLINE void StoreHalves(FloatVec x, T* out) {
  constexpr bool kBrain = std::is_same_v<T, BFloat16>;
  const IntVec magnitude = MagnitudeOf(x);
  IntVec bits = NearestBFloat16(x);
  if constexpr (!kBrain) {
    const FloatVec half = hn::Set(Floats(), 0.5F);
    const IntVec subnormal = hn::Sub(BitsOf(hn::Add(hn::Abs(x), half)), BitsOf(half));
    const IntVec normal = ShiftRoundingVec<13>(
        hn::Sub(hn::Min(magnitude, Bits(kMaxFloat16Bits)), Bits(kFloat16Rebias)));
    bits = hn::IfThenElse(hn::Lt(magnitude, Bits(kMinNormalFloat16Bits)), subnormal, normal);
  }
  bits =
      hn::IfThenElse(hn::Eq(magnitude, Bits(kInfinityBits)), Bits(kBrain ? 0x7F80 : 0x7C00), bits);
  bits =
      hn::IfThenElse(hn::Gt(magnitude, Bits(kInfinityBits)), Bits(kBrain ? 0x7FC0 : 0x7E00), bits);
  const IntVec sign = hn::And(hn::ShiftRight<16>(BitsOf(x)), Bits(0x8000));
  hn::StoreU(hn::DemoteTo(Shorts(), hn::Or(sign, bits)), Shorts(), &out->bits);
}

// The compiler vectorizes the plain loop for the types that C++ knows.
template <typename T>
void WidenAll(const T* in, int64_t count, float* out) {
  int64_t i = 0;
  if constexpr (std::is_class_v<T>) {
    for (; i + FloatLanes() <= count; i += FloatLanes()) {
      hn::StoreU(LoadHalves(in + i), Floats(), out + i);
    }
  }
  for (; i < count; ++i) out[i] = Widen(in[i]);
}

template <typename T>
void NarrowAll(const float* in, int64_t count, T* out) {
  int64_t i = 0;
  if constexpr (std::is_class_v<T>) {
    for (; i + FloatLanes() <= count; i += FloatLanes()) {
      StoreHalves(hn::LoadU(Floats(), in + i), out + i);
    }
  }
  for (; i < count; ++i) out[i] = Narrow<T>(in[i]);
}

inline void WidenArray(DType dtype, const void* in, int64_t count, float* out) {
  VisitType(dtype, [&]<typename T>(T) { WidenAll(static_cast<const T*>(in), count, out); });
}

inline void NarrowArray(const float* in, int64_t count, DType dtype, void* out) {
  VisitFloatType(dtype, [&]<typename T>(T) { NarrowAll(in, count, static_cast<T*>(out)); });
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
