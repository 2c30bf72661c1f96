// The rules of scalar/quantize.h, on vectors.
#if defined(CALIBRANT_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CALIBRANT_QUANTIZE_INL_H
#undef CALIBRANT_QUANTIZE_INL_H
#else
#define CALIBRANT_QUANTIZE_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/summarize-inl.h"
#include "kernels/scalar/quantize.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

HWY_INLINE FloatVec QuantizeVec(FloatVec x, FloatVec lo, FloatVec hi, FloatVec scale,
                                FloatVec zero) {
  const FloatVec steps = hn::Div(hn::Sub(hn::Min(hn::Max(x, lo), hi), lo), scale);
  const FloatVec level = hn::Floor(hn::Add(hn::Sub(steps, zero), hn::Set(Floats(), 0.5F)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Mul(level, scale));
}

inline void Quantize(const float* x, int64_t count, Grid grid, bool bypass_cache, float* out) {
  const FloatVec lo = hn::Set(Floats(), grid.lo);
  const FloatVec hi = hn::Set(Floats(), grid.hi);
  const FloatVec scale = hn::Set(Floats(), grid.scale);
  const FloatVec zero = hn::Set(Floats(), grid.zero);
  int64_t i = 0;
  if (bypass_cache) {
    for (; i < count && reinterpret_cast<uintptr_t>(out + i) % HWY_MAX_BYTES != 0; ++i) {
      out[i] = FakeQuantizeValue(x[i], grid);
    }
    for (; i + FloatLanes() <= count; i += FloatLanes()) {
      hn::Stream(QuantizeVec(hn::LoadU(Floats(), x + i), lo, hi, scale, zero), Floats(), out + i);
    }
    hwy::FlushStream();
  }
  for (; i + FloatLanes() <= count; i += FloatLanes()) {
    hn::StoreU(QuantizeVec(hn::LoadU(Floats(), x + i), lo, hi, scale, zero), Floats(), out + i);
  }
  for (; i < count; ++i) out[i] = FakeQuantizeValue(x[i], grid);
}

inline void QuantizeColumns(const float* x, int64_t count, const ColumnGrids& grids, int64_t first,
                            float* out) {
  const float* lo = grids.lo.data() + first;
  const float* hi = grids.hi.data() + first;
  const float* scale = grids.scale.data() + first;
  const float* zero = grids.zero.data() + first;
  const Floats d;
  int64_t i = 0;
  for (; i + FloatLanes() <= count; i += FloatLanes()) {
    hn::StoreU(QuantizeVec(hn::LoadU(d, x + i), hn::LoadU(d, lo + i), hn::LoadU(d, hi + i),
                           hn::LoadU(d, scale + i), hn::LoadU(d, zero + i)),
               d, out + i);
  }
  for (; i < count; ++i) out[i] = FakeQuantizeValue(x[i], {lo[i], hi[i], scale[i], zero[i]});
}

HWY_INLINE DoubleVec AddLanes(DoubleVec sum, FloatVec v) {
  HWY_ALIGN float lanes[hn::MaxLanes(Floats())];
  hn::Store(v, Floats(), lanes);
  for (int64_t i = 0; i < FloatLanes(); i += DoubleLanes())
    sum = hn::Add(sum, LoadDoubles(lanes + i));
  return sum;
}

inline void BackpropagateArray(const float* x, const float* upstream, int64_t count, Grid grid,
                               float* out, RangeGradient& range) {
  int64_t i = 0;
  if (grid.lo < grid.hi && count >= FloatLanes()) {
    const FloatVec lo = hn::Set(Floats(), grid.lo);
    const FloatVec hi = hn::Set(Floats(), grid.hi);
    DoubleVec below = hn::Zero(Doubles());
    DoubleVec above = below;
    for (; i + FloatLanes() <= count; i += FloatLanes()) {
      const FloatVec v = hn::LoadU(Floats(), x + i);
      const FloatVec g = hn::LoadU(Floats(), upstream + i);
      below = AddLanes(below, hn::IfThenElseZero(hn::Lt(v, lo), g));
      above = AddLanes(above, hn::IfThenElseZero(hn::Gt(v, hi), g));
      const auto inside = hn::And(hn::Ge(v, lo), hn::Le(v, hi));
      hn::StoreU(hn::IfThenElse(inside, g, hn::And(g, hn::SignBit(Floats()))), Floats(), out + i);
    }
    range.min += Total(below);
    range.max += Total(above);
  }
  for (; i < count; ++i) out[i] = Backpropagate(x[i], upstream[i], grid, range);
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
