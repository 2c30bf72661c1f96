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

// One rule's arithmetic. The loops are compiled once for each.
template <Rule kRule>
struct RuleVec {
  static HWY_INLINE FloatVec Unclamped(FloatVec x, FloatVec scale, FloatVec extra,
                                       DType precision) {
    if constexpr (kRule == Rule::kTensorFlow) return x;
    if constexpr (kRule == Rule::kPyTorch) return hn::Round(hn::Mul(x, extra));
    const FloatVec quotient = hn::Div(x, scale);
    if constexpr (kRule == Rule::kOnnx) return hn::Round(quotient);
    if constexpr (kRule == Rule::kFp8E4M3 || kRule == Rule::kFp8E5M2) return quotient;
    const FloatVec shifted = hn::Add(RoundVecTo(precision, quotient), extra);
    if constexpr (kRule == Rule::kCompressedFp8) return shifted;
    return hn::Sub(Rint(RoundVecTo(precision, shifted)), extra);
  }

  static HWY_INLINE FloatVec Quantize(FloatVec x, FloatVec lo, FloatVec hi, FloatVec scale,
                                      FloatVec extra, DType precision) {
    FloatVec level = hn::Min(hn::Max(Unclamped(x, scale, extra, precision), lo), hi);
    if constexpr (kRule == Rule::kTensorFlow) {
      const FloatVec steps = hn::Sub(hn::Div(hn::Sub(level, lo), scale), extra);
      level = hn::Floor(hn::Add(steps, hn::Set(Floats(), 0.5F)));
    } else if constexpr (kRule == Rule::kPyTorch || kRule == Rule::kOnnx) {
      level = hn::Add(level, hn::Zero(Floats()));
    } else if constexpr (IsFp8(kRule)) {
      level = RoundVecTo(Fp8FormatOf(kRule), level);
    }
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Mul(level, scale));
  }
};

template <typename Visitor>
HWY_INLINE void VisitRule(Rule rule, const Visitor& visit) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in type.
  switch (rule) {
    case Rule::kTensorFlow: return visit(RuleVec<Rule::kTensorFlow>());
    case Rule::kPyTorch: return visit(RuleVec<Rule::kPyTorch>());
    case Rule::kOnnx: return visit(RuleVec<Rule::kOnnx>());
    case Rule::kCompressedInt: return visit(RuleVec<Rule::kCompressedInt>());
    case Rule::kCompressedFp8: return visit(RuleVec<Rule::kCompressedFp8>());
    case Rule::kFp8E4M3: return visit(RuleVec<Rule::kFp8E4M3>());
    case Rule::kFp8E5M2: return visit(RuleVec<Rule::kFp8E5M2>());
  }
  // NOLINTEND(bugprone-branch-clone)
}

// Fills `out` with vector(i) where a whole one fits, and else with one(i).
template <typename Vector, typename One>
HWY_INLINE void Fill(const float* x, int64_t count, bool bypass_cache, float* out,
                     const Vector& vector, const One& one) {
  int64_t i = 0;
  if (bypass_cache) {
    for (; i < count && reinterpret_cast<uintptr_t>(out + i) % HWY_MAX_BYTES != 0; ++i)
      out[i] = one(i);
    for (; i + FloatLanes() <= count; i += FloatLanes()) {
      PrefetchAhead(x + i, 1);
      hn::Stream(vector(i), Floats(), out + i);
    }
  }
  for (; i + FloatLanes() <= count; i += FloatLanes()) hn::StoreU(vector(i), Floats(), out + i);
  for (; i < count; ++i) out[i] = one(i);
}

template <typename G>
void QuantizeBy(const float* x, int64_t count, Grid grid, bool bypass_cache, float* out) {
  const Floats d;
  const FloatVec lo = hn::Set(d, grid.lo);
  const FloatVec hi = hn::Set(d, grid.hi);
  const FloatVec scale = hn::Set(d, grid.scale);
  const FloatVec extra = hn::Set(d, grid.extra);
  Fill(
      x, count, bypass_cache, out,
      [&](int64_t i) HWY_ATTR {
        return G::Quantize(hn::LoadU(d, x + i), lo, hi, scale, extra, grid.precision);
      },
      [&](int64_t i) HWY_ATTR { return FakeQuantizeValue(x[i], grid); });
}

template <typename G>
void QuantizeColumnsBy(const float* x, int64_t count, const ColumnGrids& grids, int64_t first,
                       bool bypass_cache, float* out) {
  const float* lo = grids.lo.data() + first;
  const float* hi = grids.hi.data() + first;
  const float* scale = grids.scale.data() + first;
  const float* extra = grids.extra.data() + first;
  const Floats d;
  Fill(
      x, count, bypass_cache, out,
      [&](int64_t i) HWY_ATTR {
        return G::Quantize(hn::LoadU(d, x + i), hn::LoadU(d, lo + i), hn::LoadU(d, hi + i),
                           hn::LoadU(d, scale + i), hn::LoadU(d, extra + i), grids.precision);
      },
      [&](int64_t i) HWY_ATTR {
        return FakeQuantizeValue(x[i],
                                 {lo[i], hi[i], scale[i], extra[i], grids.rule, grids.precision});
      });
}

HWY_INLINE DoubleVec AddLanes(DoubleVec sum, FloatVec v) {
  HWY_ALIGN float lanes[hn::MaxLanes(Floats())];
  hn::Store(v, Floats(), lanes);
  for (int64_t i = 0; i < FloatLanes(); i += DoubleLanes()) {
    sum = hn::Add(sum, LoadDoubles(lanes + i));
  }
  return sum;
}

template <typename G>
void BackpropagateBy(const float* x, const float* upstream, int64_t count, Grid grid, float* out,
                     RangeGradient& range) {
  const Floats d;
  int64_t i = 0;
  if (grid.lo < grid.hi && count >= FloatLanes()) {
    const FloatVec lo = hn::Set(d, grid.lo);
    const FloatVec hi = hn::Set(d, grid.hi);
    DoubleVec below = hn::Zero(Doubles());
    DoubleVec above = below;
    for (; i + FloatLanes() <= count; i += FloatLanes()) {
      const FloatVec v = G::Unclamped(hn::LoadU(d, x + i), hn::Set(d, grid.scale),
                                      hn::Set(d, grid.extra), grid.precision);
      const FloatVec g = hn::LoadU(d, upstream + i);
      below = AddLanes(below, hn::IfThenElseZero(hn::Lt(v, lo), g));
      above = AddLanes(above, hn::IfThenElseZero(hn::Gt(v, hi), g));
      const auto inside = hn::And(hn::Ge(v, lo), hn::Le(v, hi));
      hn::StoreU(hn::IfThenElse(inside, g, hn::And(g, hn::SignBit(d))), d, out + i);
    }
    range += {Total(below), Total(above)};
  }
  for (; i < count; ++i) out[i] = Backpropagate(x[i], upstream[i], grid, range);
}

inline void Quantize(const float* x, int64_t count, Grid grid, bool bypass_cache, float* out) {
  VisitRule(grid.rule, [&]<typename G>(G) { QuantizeBy<G>(x, count, grid, bypass_cache, out); });
}

inline void QuantizeColumns(const float* x, int64_t count, const ColumnGrids& grids, int64_t first,
                            bool bypass_cache, float* out) {
  VisitRule(grids.rule, [&]<typename G>(G) {
    QuantizeColumnsBy<G>(x, count, grids, first, bypass_cache, out);
  });
}

inline void BackpropagateArray(const float* x, const float* upstream, int64_t count, Grid grid,
                               float* out, RangeGradient& range) {
  VisitRule(grid.rule,
            [&]<typename G>(G) { BackpropagateBy<G>(x, upstream, count, grid, out, range); });
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
