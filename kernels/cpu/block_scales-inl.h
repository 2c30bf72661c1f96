// ScaleOf in scalar/block.h, on vectors that have a block in each lane.
#if defined(CALIBRANT_BLOCK_SCALES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CALIBRANT_BLOCK_SCALES_INL_H
#undef CALIBRANT_BLOCK_SCALES_INL_H
#else
#define CALIBRANT_BLOCK_SCALES_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

struct ScaleVec {
  FloatVec scale;
  FloatVec factor;
  FloatVec before;
  FloatVec after;
  FloatVec stored;
};

HWY_INLINE FloatVec IfZero(FloatVec test, FloatVec then, FloatVec otherwise) {
  return hn::IfThenElse(hn::Eq(test, Splat(0)), then, otherwise);
}

HWY_INLINE ScaleVec AffineScales(const BlockFormat& format, FloatVec below, FloatVec above) {
  const DType dtype = format.dtype;
  const float levels = format.element.greatest - format.lowest;
  FloatVec scale = RoundVecTo(
      dtype, format.symmetric ? hn::Div(above, Splat(levels / 2))
                              : hn::Div(RoundVecTo(dtype, hn::Add(above, below)), Splat(levels)));
  FloatVec zero = Splat(0);
  if (!format.symmetric) {
    const FloatVec steps = RoundVecTo(dtype, hn::Div(below, scale));
    zero = RoundVecTo(dtype, hn::Add(Splat(format.lowest), steps));
    const FloatVec whole = hn::Round(hn::Min(zero, Splat(format.element.greatest)));
    zero = hn::IfThenZeroElse(hn::IsNaN(zero), hn::Add(whole, Splat(0)));
  }
  scale = IfZero(scale, Splat(EpsilonOf(dtype)), scale);
  return {scale, scale, zero, hn::Neg(zero), scale};
}

HWY_INLINE ScaleVec PowerOfTwoScales(const BlockFormat& format, FloatVec peak) {
  const uint32_t top = (MagnitudeBits(format.element.greatest) >> 23) - 127;
  const IntVec exponent = hn::ShiftRight<23>(hn::Add(BitsOf(peak), Bits(format.carry)));
  const IntVec biased = hn::Max(hn::Sub(exponent, Bits(top)), Bits(0));
  const IntVec scale = hn::Max(hn::ShiftLeft<23>(biased), BitsOf(Splat(0x1p-127F)));
  return {IfZero(peak, Splat(1), AsFloats(scale)),
          AsFloats(hn::ShiftLeft<23>(hn::Sub(Bits(254), biased))), Splat(format.before),
          Splat(format.after), hn::ConvertTo(Floats(), biased)};
}

HWY_INLINE FloatVec ToE4M3(FloatVec x, float least) {
  return RoundVecTo(E4M3(), hn::Min(hn::Max(x, Splat(least)), Splat(E4M3().greatest)));
}

HWY_INLINE ScaleVec Nvfp4Scales(const BlockFormat& format, FloatVec peak) {
  const FloatVec global = Splat(format.global);
  ScaleVec out = {.before = Splat(format.before), .after = Splat(format.after)};
  if (format.scaling == Scaling::kNvfp4CompressedTensors) {
    out.stored = ToE4M3(hn::Mul(global, RoundVecTo(format.dtype, hn::Div(peak, Splat(6)))), 0);
    out.stored = IfZero(out.stored, Splat(0.125F), out.stored);
    out.factor = out.scale = hn::Div(out.stored, global);
  } else if (format.scaling == Scaling::kNvfp4ModelOpt) {
    const FloatVec exact = hn::Div(peak, Splat(6 * format.global));
    out.stored = ToE4M3(IfZero(exact, Splat(1), exact), 0x1p-9F);
    out.factor = out.scale = hn::Mul(out.stored, global);
  } else {
    out.stored = ToE4M3(hn::Div(hn::Div(peak, Splat(6)), global), 0x1p-6F);
    out.scale = hn::Mul(out.stored, global);
    out.factor = hn::Div(Splat(1 / format.global), out.stored);
  }
  const auto is_lost = hn::Or(hn::Eq(out.factor, Splat(0)), hn::Gt(out.factor, Splat(FLT_MAX)));
  return {hn::IfThenZeroElse(is_lost, out.scale), hn::IfThenElse(is_lost, Splat(1), out.factor),
          out.before, out.after, hn::IfThenZeroElse(is_lost, out.stored)};
}

HWY_INLINE IntVec LoadBits(const uint32_t* bits) {
  return hn::Load(Ints(), reinterpret_cast<const int32_t*>(bits));
}

inline void ScaleBlocks(const BlockFormat& given, int64_t count, BlockBatch& batch) {
  const BlockFormat format = given;  // No store can change a copy.
  const Floats d;
  for (int64_t i = 0; i < count; i += FloatLanes()) {
    const IntVec below_bits = LoadBits(batch.below + i);
    const IntVec above_bits = LoadBits(batch.above + i);
    const FloatVec ratio = hn::Load(d, batch.ratio + i);
    const FloatVec above = hn::Mul(AsFloats(above_bits), ratio);
    const ScaleVec out = format.scaling == Scaling::kAffine
                             ? AffineScales(format, hn::Mul(AsFloats(below_bits), ratio), above)
                         : format.scaling == Scaling::kPowerOfTwo ? PowerOfTwoScales(format, above)
                                                                  : Nvfp4Scales(format, above);
    const auto is_finite =
        hn::RebindMask(d, hn::Lt(hn::Max(below_bits, above_bits), Bits(kInfinityBits)));
    hn::Store(hn::IfThenElse(is_finite, out.scale, Splat(NAN)), d, batch.scale + i);
    hn::Store(hn::IfThenElse(is_finite, out.factor, Splat(NAN)), d, batch.factor + i);
    hn::Store(hn::IfThenElseZero(is_finite, out.before), d, batch.before + i);
    hn::Store(hn::IfThenElseZero(is_finite, out.after), d, batch.after + i);
    hn::Store(hn::IfThenElse(is_finite, out.stored, Splat(NAN)), d, batch.stored + i);
  }
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
