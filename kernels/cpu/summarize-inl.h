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
#include <cfloat>

#include "kernels/cpu/bin_counter-inl.h"
#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

// Sums are taken in double, where no float32 can overflow them.
using Doubles = hn::ScalableTag<double>;
using DoubleVec = hn::Vec<Doubles>;

HWY_INLINE int64_t DoubleLanes() { return static_cast<int64_t>(hn::Lanes(Doubles())); }

HWY_INLINE DoubleVec LoadDoubles(const float* x) {
  return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<float, Doubles>(), x));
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

// How far ahead of its loads a loop asks for memory.
constexpr int64_t kPrefetchBytes = 2048;

HWY_INLINE void PrefetchAhead(const void* x, int64_t bytes, int64_t distance = kPrefetchBytes) {
  for (int64_t i = 0; i < bytes; i += 64) hwy::Prefetch(static_cast<const char*>(x) + distance + i);
}

// Running sums of distances from a shift.
struct DoubleSums {
  DoubleVec sum;
  DoubleVec squares;

  HWY_INLINE void Add(DoubleVec distance) {
    sum = hn::Add(sum, distance);
    squares = hn::MulAdd(distance, distance, squares);
  }
};

// Loads a vector, and adds it to `sums`. Half-precision values are not shifted.
template <typename T>
HWY_INLINE FloatVec LoadAndSum(const T* x, DoubleVec shift, DoubleSums& sums) {
  if constexpr (std::is_same_v<T, float>) {
    for (int64_t i = 0; i < FloatLanes(); i += DoubleLanes())
      sums.Add(hn::Sub(LoadDoubles(x + i), shift));
    return hn::LoadU(Floats(), x);
  } else {
    HWY_ALIGN float widened[hn::MaxLanes(Floats())];
    const FloatVec v = LoadHalves(x);
    hn::Store(v, Floats(), widened);
    for (int64_t i = 0; i < FloatLanes(); i += DoubleLanes()) sums.Add(LoadDoubles(widened + i));
    return v;
  }
}

template <typename T, int kDelta>
ShiftedSums ScanAs(const T* x, int64_t count, uint32_t* table) {
  const float first = Widen(x[0]);
  const DoubleVec shift = hn::Set(Doubles(), first);
  FloatVec min = hn::Set(Floats(), first);
  FloatVec max = min;
  // Two chains of additions hide their latency.
  DoubleSums even = {hn::Zero(Doubles()), hn::Zero(Doubles())};
  DoubleSums odd = even;
  BinCounter<kDelta> counter(table);
  const int64_t step = 2 * FloatLanes();
  int64_t i = 0;
  for (; i + step <= count; i += step) {
    PrefetchAhead(x + i, step * sizeof(T));
    const FloatVec a = LoadAndSum(x + i, shift, even);
    const FloatVec b = LoadAndSum(x + i + FloatLanes(), shift, odd);
    min = hn::Min(min, hn::Min(a, b));
    max = hn::Max(max, hn::Max(a, b));
    counter.template Put<T>(a, b);
  }
  counter.Finish();

  ShiftedSums sums = {first, hn::GetLane(hn::MinOfLanes(Floats(), min)),
                      hn::GetLane(hn::MaxOfLanes(Floats(), max)), Total(hn::Add(even.sum, odd.sum)),
                      Total(hn::Add(even.squares, odd.squares))};
  if constexpr (!std::is_same_v<T, float>) {
    // Shifting afterwards cancels only if all values are near the shift. They have
    // 11 bits at most, so all of this is then exact.
    const double shifts = static_cast<double>(i) * first;
    sums.squares += first * (shifts - 2 * sums.sum);
    sums.sum -= shifts;
  }
  for (; i < count; ++i) {
    AccumulateOne(Widen(x[i]), first, sums.min, sums.max, sums.sum, sums.squares);
    counter.PutOne(Widen(x[i]));
  }
  return sums;
}

inline ShiftedSums Scan(DType dtype, const void* x, int64_t count, uint32_t* table) {
  const auto scan = [&]<typename T>(const T* values) {
    return table != nullptr ? ScanAs<T, 1>(values, count, table)
                            : ScanAs<T, 0>(values, count, table);
  };
  if (dtype == DType::kFloat16) return scan(static_cast<const Float16*>(x));
  if (dtype == DType::kBFloat16) return scan(static_cast<const BFloat16*>(x));
  return scan(static_cast<const float*>(x));
}

template <int kDelta>
void CountBins(const float* x, int64_t count, uint32_t* table) {
  BinCounter<kDelta> counter(table);
  int64_t i = 0;
  for (; i + 2 * FloatLanes() <= count; i += 2 * FloatLanes()) {
    PrefetchAhead(x + i, 2 * FloatLanes() * sizeof(float), 4 * kPrefetchBytes);
    counter.Put(hn::LoadU(Floats(), x + i), hn::LoadU(Floats(), x + i + FloatLanes()));
  }
  counter.Finish();
  for (; i < count; ++i) counter.PutOne(x[i]);
}

inline int64_t Sift(const float* x, int64_t count, ValidRange valid, float* out, Counts& others) {
  const FloatVec least = hn::Set(Floats(), std::max(valid.min, -FLT_MAX));
  const FloatVec greatest = hn::Set(Floats(), std::min(valid.max, FLT_MAX));
  int64_t kept = 0;
  int64_t numbers = 0;
  int64_t finite = 0;
  int64_t i = 0;
  for (; i + FloatLanes() <= count; i += FloatLanes()) {
    const FloatVec v = hn::LoadU(Floats(), x + i);
    numbers += static_cast<int64_t>(hn::CountTrue(Floats(), hn::Eq(v, v)));
    finite += static_cast<int64_t>(hn::CountTrue(Floats(), hn::IsFinite(v)));
    const auto counts = hn::And(hn::Le(least, v), hn::Le(v, greatest));
    hn::StoreU(hn::Compress(v, counts), Floats(), out + kept);
    kept += static_cast<int64_t>(hn::CountTrue(Floats(), counts));
  }
  others.Merge(
      {.nan_count = i - numbers, .inf_count = numbers - finite, .excluded_count = finite - kept});
  for (; i < count; ++i) {
    if (const ValueKind kind = Classify(x[i], valid); kind == ValueKind::kCounted) {
      out[kept++] = x[i];
    } else {
      others.Tally(kind);
    }
  }
  return kept;
}

// Runs are short, so this uses narrow vectors, which leave less over and are quicker to reduce.
inline void SumRuns(const float* x, int64_t runs, int64_t length, ShiftedSums* out) {
  const hn::Rebind<float, Doubles> narrow;
  for (int64_t run = 0; run < runs; ++run, x += length) {
    const DoubleVec shift = hn::Set(Doubles(), x[0]);
    auto min = hn::Set(narrow, x[0]);
    auto max = min;
    DoubleSums total = {hn::Zero(Doubles()), hn::Zero(Doubles())};
    // The first value is at no distance from the shift, so an odd run can do without it.
    int64_t i = length % 2;
    for (; i + DoubleLanes() <= length; i += DoubleLanes()) {
      const auto v = hn::LoadU(narrow, x + i);
      min = hn::Min(min, v);
      max = hn::Max(max, v);
      total.Add(hn::Sub(hn::PromoteTo(Doubles(), v), shift));
    }
    ShiftedSums sums = {x[0], hn::GetLane(hn::MinOfLanes(narrow, min)),
                        hn::GetLane(hn::MaxOfLanes(narrow, max)), Total(total.sum),
                        Total(total.squares)};
    for (; i < length; ++i) AccumulateOne(x[i], x[0], sums.min, sums.max, sums.sum, sums.squares);
    out[run] = sums;
  }
}

constexpr int kRowsAtOnce = 4;

// Adds kRows rows to every column, so that its sums are loaded once for all.
template <int kRows, typename Counter>
HWY_INLINE void SumRows(const float* shifts, const float* x, int64_t width, ColumnSums& out,
                        Counter& counter) {
  float* HWY_RESTRICT mins = out.min.data();
  float* HWY_RESTRICT maxes = out.max.data();
  double* HWY_RESTRICT sums = out.sum.data();
  double* HWY_RESTRICT all_squares = out.squares.data();
  int64_t i = 0;
  for (; i + FloatLanes() <= width; i += FloatLanes()) {
    // The next rows, in the order of their addresses.
    PrefetchAhead(x + kRows * (width + i), kRows * FloatLanes() * sizeof(float), 0);
    FloatVec min = hn::LoadU(Floats(), mins + i);
    FloatVec max = hn::LoadU(Floats(), maxes + i);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const FloatVec v = hn::LoadU(Floats(), x + row * width + i);
      min = hn::Min(min, v);
      max = hn::Max(max, v);
      if (row % 2 == 1) counter.Put(hn::LoadU(Floats(), x + (row - 1) * width + i), v);
    }
    hn::StoreU(min, Floats(), mins + i);
    hn::StoreU(max, Floats(), maxes + i);
    for (int64_t j = i; j < i + FloatLanes(); j += DoubleLanes()) {
      const DoubleVec shift = LoadDoubles(shifts + j);
      DoubleSums column = {hn::LoadU(Doubles(), sums + j), hn::LoadU(Doubles(), all_squares + j)};
      for (int row = 0; row < kRows; ++row)
        column.Add(hn::Sub(LoadDoubles(x + row * width + j), shift));
      hn::StoreU(column.sum, Doubles(), sums + j);
      hn::StoreU(column.squares, Doubles(), all_squares + j);
    }
  }
  for (; i < width; ++i) {
    for (int row = 0; row < kRows; ++row) {
      AccumulateOne(x[row * width + i], shifts[i], mins[i], maxes[i], sums[i], all_squares[i]);
      counter.PutOne(x[row * width + i]);
    }
  }
}

template <int kDelta>
void ScanColumnsAs(const float* x, int64_t rows, int64_t width, ColumnSums& out, uint32_t* table) {
  out.min.assign(x, x + width);
  out.max.assign(x, x + width);
  out.sum.assign(width, 0);
  out.squares.assign(width, 0);
  BinCounter<kDelta> counter(table);
  int64_t row = 0;
  for (; row + kRowsAtOnce <= rows; row += kRowsAtOnce)
    SumRows<kRowsAtOnce>(x, x + row * width, width, out, counter);
  counter.Finish();

  if (kDelta != 0 && row < rows) CountBins<kDelta>(x + row * width, (rows - row) * width, table);
  BinCounter<0> none(nullptr);
  for (; row < rows; ++row) SumRows<1>(x, x + row * width, width, out, none);
}

inline void ScanColumns(const float* x, int64_t rows, int64_t width, ColumnSums& out,
                        uint32_t* table) {
  (table != nullptr ? ScanColumnsAs<1> : ScanColumnsAs<0>)(x, rows, width, out, table);
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
