// Vector loops for sums, extremes and bin counts.
#if defined(CALIBRANT_SUMMARIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CALIBRANT_SUMMARIZE_INL_H
#undef CALIBRANT_SUMMARIZE_INL_H
#else
#define CALIBRANT_SUMMARIZE_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>

#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/simd.h"
#include "kernels/scalar/bin.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

// Sums are taken in double, where no float32 can overflow them.
using Doubles = hn::ScalableTag<double>;
using DoubleVec = hn::Vec<Doubles>;

HWY_INLINE int64_t DoubleLanes() { return static_cast<int64_t>(hn::Lanes(Doubles())); }

HWY_INLINE DoubleVec LoadDoubles(const float* x) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), x));
}

HWY_INLINE void Accumulate(const float* x, DoubleVec shift, DoubleVec& sum, DoubleVec& squares) {
  const DoubleVec distance = hn::Sub(LoadDoubles(x), shift);
  sum = hn::Add(sum, distance);
  squares = hn::MulAdd(distance, distance, squares);
}

HWY_INLINE double Total(DoubleVec v) { return hn::GetLane(hn::SumOfLanes(Doubles(), v)); }

HWY_INLINE void AccumulateOne(float x, float shift, float& min, float& max, double& sum,
                              double& squares) {
  const double distance = double{x} - shift;
  min = std::min(min, x);
  max = std::max(max, x);
  sum += distance;
  squares += distance * distance;
}

inline ShiftedSums Sum(const float* x, int64_t count) {
  const DoubleVec shift = hn::Set(Doubles(), x[0]);
  FloatVec min = hn::Set(Floats(), x[0]);
  FloatVec max = min;
  // Four chains of additions hide their latency.
  DoubleVec sum0 = hn::Zero(Doubles()), sum1 = sum0, sum2 = sum0, sum3 = sum0;
  DoubleVec squares0 = sum0, squares1 = sum0, squares2 = sum0, squares3 = sum0;
  const int64_t lanes = DoubleLanes();
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    for (int64_t j = 0; j < 4 * lanes; j += FloatLanes()) {
      const FloatVec v = hn::LoadU(Floats(), x + i + j);
      min = hn::Min(min, v);
      max = hn::Max(max, v);
    }
    Accumulate(x + i, shift, sum0, squares0);
    Accumulate(x + i + lanes, shift, sum1, squares1);
    Accumulate(x + i + 2 * lanes, shift, sum2, squares2);
    Accumulate(x + i + 3 * lanes, shift, sum3, squares3);
  }
  ShiftedSums sums = {
      .shift = x[0],
      .min = hn::GetLane(hn::MinOfLanes(Floats(), min)),
      .max = hn::GetLane(hn::MaxOfLanes(Floats(), max)),
      .sum = Total(hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3))),
      .squares = Total(hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3)))};
  for (; i < count; ++i) AccumulateOne(x[i], x[0], sums.min, sums.max, sums.sum, sums.squares);
  return sums;
}

// Adds kRows rows to every column, so that its sums are loaded once for all.
template <int kRows>
void SumRows(const float* shifts, const float* x, int64_t width, ColumnSums& out) {
  float* HWY_RESTRICT mins = out.min.data();
  float* HWY_RESTRICT maxes = out.max.data();
  double* HWY_RESTRICT sums = out.sum.data();
  double* HWY_RESTRICT all_squares = out.squares.data();
  int64_t i = 0;
  for (; i + FloatLanes() <= width; i += FloatLanes()) {
    FloatVec min = hn::LoadU(Floats(), mins + i);
    FloatVec max = hn::LoadU(Floats(), maxes + i);
    for (int row = 0; row < kRows; ++row) {
      const FloatVec v = hn::LoadU(Floats(), x + row * width + i);
      min = hn::Min(min, v);
      max = hn::Max(max, v);
    }
    hn::StoreU(min, Floats(), mins + i);
    hn::StoreU(max, Floats(), maxes + i);
    for (int64_t j = i; j < i + FloatLanes(); j += DoubleLanes()) {
      const DoubleVec shift = LoadDoubles(shifts + j);
      DoubleVec sum = hn::LoadU(Doubles(), sums + j);
      DoubleVec squares = hn::LoadU(Doubles(), all_squares + j);
      for (int row = 0; row < kRows; ++row) Accumulate(x + row * width + j, shift, sum, squares);
      hn::StoreU(sum, Doubles(), sums + j);
      hn::StoreU(squares, Doubles(), all_squares + j);
    }
  }
  for (; i < width; ++i) {
    for (int row = 0; row < kRows; ++row) {
      AccumulateOne(x[row * width + i], shifts[i], mins[i], maxes[i], sums[i], all_squares[i]);
    }
  }
}

inline void SumColumns(const float* x, int64_t rows, int64_t width, ColumnSums& out) {
  out.min.assign(x, x + width);
  out.max.assign(x, x + width);
  out.sum.assign(width, 0);
  out.squares.assign(width, 0);
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) SumRows<4>(x, x + row * width, width, out);
  for (; row < rows; ++row) SumRows<1>(x, x + row * width, width, out);
}

// Finds the bins of a block with vectors, and then increments them one by one.
inline void CountBins(const float* x, int64_t count, uint32_t* table) {
  // Half of a ReLU's output is zero, and increments of one counter wait for
  // each other. So zeros are spread over the table's first kBlock entries,
  // which are no bin's, and collected from there at the end.
  constexpr int64_t kBlock = 128;
  static_assert(kBlock <= kBinTableZero - kMaxBin);
  HWY_ALIGN int32_t indices[kBlock];
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    IntVec spare = hn::Iota(Ints(), 0);
    for (int64_t j = 0; j < kBlock; j += FloatLanes()) {
      const FloatVec v = hn::LoadU(Floats(), x + i + j);
      const IntVec magnitude = NearestBFloat16(v);
      const IntVec sign = hn::BroadcastSignBit(BitsOf(v));
      const IntVec index = hn::Add(hn::Sub(hn::Xor(magnitude, sign), sign), Bits(kBinTableZero));
      hn::Store(hn::IfThenElse(hn::Eq(magnitude, Bits(0)), spare, index), Ints(), indices + j);
      spare = hn::Add(spare, Bits(FloatLanes()));
    }
#pragma GCC unroll 8
    for (const int32_t index : indices) ++table[index];
  }
  for (; i < count; ++i) ++table[BinOf(x[i]) + kBinTableZero];

  uint32_t zeros = 0;
  for (int64_t j = 0; j < kBlock; ++j) zeros += table[j];
  std::fill_n(table, kBlock, 0);
  table[kBinTableZero] += zeros;
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
