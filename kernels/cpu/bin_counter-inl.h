// The rule of scalar/bin.h on vectors, and the increments of a dense table.
#if defined(CALIBRANT_BIN_COUNTER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CALIBRANT_BIN_COUNTER_INL_H
#undef CALIBRANT_BIN_COUNTER_INL_H
#else
#define CALIBRANT_BIN_COUNTER_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/simd.h"
#include "kernels/scalar/bin.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
using Indices = hn::Repartition<int16_t, Floats>;
using IndexVec = hn::Vec<Indices>;

// The table's indices for two vectors of values, in no particular order. 16-bit
// lanes take half as many instructions. `T` is the type that they were widened from.
template <typename T>
HWY_INLINE IndexVec IndicesOf(FloatVec a, FloatVec b) {
  const Indices d;
  const hn::RebindToUnsigned<Floats> words;
  const IndexVec top = hn::Set(d, INT16_MIN);
  const IndexVec a_down = hn::BitCast(d, hn::ShiftRight<16>(hn::BitCast(words, a)));
  const IndexVec high = hn::OddEven(hn::BitCast(d, b), a_down);
  IndexVec magnitude = hn::AndNot(top, high);
  if constexpr (!std::is_same_v<T, BFloat16>) {
    // Up if the low half is above 0x8000, or is that and the high half is odd.
    const IndexVec low =
        hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(BitsOf(b))), hn::BitCast(d, a));
    const IndexVec past_tie = hn::Xor(hn::Or(low, hn::And(high, hn::Set(d, 1))), top);
    magnitude = hn::SaturatedSub(magnitude, hn::VecFromMask(d, hn::Gt(past_tie, hn::Zero(d))));
  }
  magnitude = hn::Min(magnitude, hn::Set(d, kMaxBin));
  const IndexVec sign = hn::BroadcastSignBit(high);
  const IndexVec index = hn::Xor(hn::Sub(hn::Xor(magnitude, sign), sign), top);
  // Half of a ReLU's output is zero, and increments of one counter wait for each
  // other. So each lane has an entry of its own for zeros.
  static_assert(hn::MaxLanes(d) <= kSpareZeros);
  return hn::IfThenElse(hn::Eq(magnitude, hn::Zero(d)), hn::Iota(d, 0), index);
}
#endif

// Adds kDelta, which may be 0, to the bin of each value. The increments are scalar
// and lag a few steps behind, so they run beside the vector work and not after it.
template <int kDelta>
class BinCounter {
 public:
  explicit BinCounter(uint32_t* table) : table_(table) {}

  template <typename T = float>
  HWY_INLINE void Put([[maybe_unused]] FloatVec a, [[maybe_unused]] FloatVec b) {
    if constexpr (kDelta == 0) return;
#if HWY_TARGET == HWY_SCALAR
    PutOne(hn::GetLane(a));
    PutOne(hn::GetLane(b));
#else
    int16_t* indices = ring_[steps_ % kLag];
    if (steps_++ >= kLag) Count(indices);
    hn::Store(IndicesOf<T>(a, b), Indices(), indices);
#endif
  }

  // NaN goes by its sign bit, as in the vectors.
  HWY_INLINE void PutOne(float x) {
    if constexpr (kDelta == 0) return;
    const int magnitude = BinOf(std::abs(x));
    table_[kBinTableZero + (std::signbit(x) ? -magnitude : magnitude)] += kDelta;
  }

  // Counts the steps that still lag.
  HWY_INLINE void Finish() {
    for (size_t i = 0; i < std::min(steps_, kLag); ++i) Count(ring_[i]);
  }

 private:
  static constexpr size_t kLag = 4;

  // Loads are what limits this, so each takes four indices.
  HWY_INLINE void Count(const int16_t* indices) {
    const int64_t count = 2 * FloatLanes();
#pragma GCC unroll 8
    for (int64_t i = 0; i + 4 <= count; i += 4) {
      uint64_t four = 0;
      std::memcpy(&four, indices + i, sizeof(four));
      table_[static_cast<uint16_t>(four)] += kDelta;
      table_[static_cast<uint32_t>(four) >> 16] += kDelta;
      table_[static_cast<uint16_t>(four >> 32)] += kDelta;
      table_[four >> 48] += kDelta;
    }
  }

  uint32_t* table_;
  size_t steps_ = 0;
  HWY_ALIGN int16_t ring_[kLag][2 * hn::MaxLanes(Floats())];
};

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
