// The passes of scalar/block.h over a block's values, on vectors.
#if defined(CALIBRANT_BLOCK_VALUES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CALIBRANT_BLOCK_VALUES_INL_H
#undef CALIBRANT_BLOCK_VALUES_INL_H
#else
#define CALIBRANT_BLOCK_VALUES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <type_traits>

#include "kernels/cpu/block_scales-inl.h"
#include "kernels/cpu/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

template <typename T>
HWY_INLINE FloatVec LoadValues(const T* x) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(Floats(), x);
  } else if constexpr (std::is_same_v<T, double>) {
    HWY_ALIGN float lanes[hn::MaxLanes(Floats())];
    WidenAll(x, FloatLanes(), lanes);
    return hn::Load(Floats(), lanes);
  } else {
    return LoadHalves(x);
  }
}

template <typename T>
HWY_INLINE void StoreValues(FloatVec y, T* out) {
  HWY_ALIGN float lanes[hn::MaxLanes(Floats())];
  hn::Store(y, Floats(), lanes);
  NarrowAll(lanes, FloatLanes(), out);
}

// As FakeQuantizeValue rounds its result.
template <typename T>
HWY_INLINE FloatVec AsOutput(FloatVec y) {
  if constexpr (std::is_same_v<T, Float16>) {
    const FloatVec greatest = Splat(E5M10().greatest);
    y = hn::IfThenElse(hn::Gt(hn::Abs(y), greatest), hn::CopySignToAbs(greatest, y), y);
  }
  return RoundVecTo(kDTypeOf<T>, y);
}

// A whole register of float32 or bfloat16 values, as one or two vectors of float32. Two hold the
// even and the odd values, so that no value changes its lane.
template <typename T>
struct Register {
  static constexpr int kVectors = std::is_same_v<T, float> ? 1 : 2;

  static HWY_INLINE int64_t Size() { return kVectors * FloatLanes(); }

  static HWY_INLINE Register Load(const T* x) {
    return Of(hn::LoadU(Ints(), reinterpret_cast<const int32_t*>(x)));
  }

  static HWY_INLINE Register Of(IntVec words) {
    if constexpr (kVectors == 1) {
      return {{AsFloats(words)}};
    } else {
      return {{AsFloats(hn::ShiftLeft<16>(words)), AsFloats(hn::And(words, Bits(0xFFFF0000)))}};
    }
  }

  // Each lane's peak over some registers, as RaiseRunPeaks defines it. They are compared in their
  // own width, which for bfloat16 takes half the work.
  static HWY_INLINE IntVec Greatest(const T* x, int64_t count, uint32_t flip, uint32_t keep) {
    using Lane = hwy::SignedFromSize<sizeof(T)>;
    const hn::Repartition<Lane, Ints> d;
    const auto top_of = [&](uint32_t bits) HWY_ATTR {
      return hn::Set(d, static_cast<Lane>(bits >> (32 - 8 * sizeof(T))));
    };
    auto peak = hn::Zero(d);
    const T* const end = x + count;
    do {
      const auto bits = hn::LoadU(d, reinterpret_cast<const Lane*>(x));
      peak = hn::Max(peak, hn::And(hn::Xor(bits, top_of(flip)), top_of(keep)));
    } while ((x += Size()) < end);
    const Register wide = Of(hn::BitCast(Ints(), peak));
    return hn::Max(BitsOf(wide.vectors[0]), BitsOf(wide.vectors[kVectors - 1]));
  }

  // With `bypass_cache`, `out` is aligned for the register.
  HWY_INLINE void Store(bool bypass_cache, T* out) const {
    IntVec words = BitsOf(RoundVecTo(kDTypeOf<T>, vectors[kVectors - 1]));
    if constexpr (kVectors == 2)
      words = hn::OrAnd(words, ShiftRoundingVec<16>(BitsOf(vectors[0])), Bits(0xFFFF));
    auto* to = reinterpret_cast<int32_t*>(out);
    bypass_cache ? hn::Stream(words, Ints(), to) : hn::StoreU(words, Ints(), to);
  }

  FloatVec vectors[kVectors];
};

// The first runs that can be taken a register at a time, which is much faster. Each fills whole
// registers, or else half of one.
template <typename T>
struct WholeRuns {
  static constexpr bool kPossible =
      HWY_TARGET != HWY_SCALAR && (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>);

  explicit WholeRuns(BlockRuns runs) {
    if constexpr (kPossible) {
      are_halves = Register<T>::kVectors == 2 && runs.length == FloatLanes();
      if (are_halves) count = runs.count / Register<T>::Size() * 2;
      if (runs.length % Register<T>::Size() == 0) count = runs.count / runs.length;
    }
  }

  int64_t count = 0;
  bool are_halves = false;
};

// Leaves the greatest of every `width` lanes of `maxima`, in order. Halving the lanes of all runs
// at once takes far less than reducing each on its own. `count` is a multiple of width * lanes.
HWY_INLINE void ReduceMaxima([[maybe_unused]] int32_t* maxima, [[maybe_unused]] int64_t count,
                             [[maybe_unused]] int64_t width) {
#if HWY_TARGET != HWY_SCALAR
  const Ints d;
  for (; width > 1; width /= 2) {
    count /= 2;
    for (int64_t i = 0; i < count; i += FloatLanes()) {
      const IntVec low = hn::Load(d, maxima + 2 * i);
      const IntVec high = hn::Load(d, maxima + 2 * i + FloatLanes());
      hn::Store(hn::Max(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)), d, maxima + i);
    }
  }
#endif
}

// Raises each of `peaks` to the greatest of its run's values, as integers, after their bits have
// been flipped by `flip` and masked by `keep`.
template <typename T>
void RaiseRunPeaks(BlockRuns runs, uint32_t flip, uint32_t keep, uint32_t* peaks) {
  const Ints d;
  const int64_t lanes = FloatLanes();
  const T* x = static_cast<const T*>(runs.values);
  const auto raised = [&](IntVec peak, FloatVec values) HWY_ATTR {
    return hn::Max(peak, hn::And(hn::Xor(BitsOf(values), Bits(flip)), Bits(keep)));
  };
  HWY_ALIGN int32_t maxima[BlockBatch::kSize * hn::MaxLanes(d)];
  int64_t filled = 0;
  int64_t width = lanes;  // How many entries of `maxima` a run has.
  int64_t i = 0;
  if constexpr (WholeRuns<T>::kPossible) {
    const WholeRuns<T> whole(runs);
    const bool by_halves = whole.are_halves && whole.count * runs.length == runs.count;
    if (by_halves) width /= 2;
    const int64_t length = by_halves ? 2 * runs.length : runs.length;
    for (; (by_halves || !whole.are_halves) && i < whole.count * runs.length; filled += lanes) {
      hn::Store(Register<T>::Greatest(x + i, length, flip, keep), d, maxima + filled);
      i += length;
    }
  }
  for (; i < runs.count; filled += lanes) {
    const int64_t end = Lesser(i + runs.length, runs.count);
    IntVec peak = hn::Zero(d);
    for (; i + lanes <= end; i += lanes) peak = raised(peak, LoadValues(x + i));
    for (; i < end; ++i) peak = raised(peak, Splat(Widen(x[i])));
    hn::Store(peak, d, maxima + filled);
  }
  for (; (filled & (width * lanes - 1)) != 0; filled += lanes)
    hn::Store(hn::Zero(d), d, maxima + filled);
  ReduceMaxima(maxima, filled, width);
  for (i = 0; i * width < filled; i += lanes) {
    hn::Store(hn::Max(LoadBits(peaks + i), hn::Load(d, maxima + i)), d,
              reinterpret_cast<int32_t*>(peaks + i));
  }
}

inline void RaisePeaks(const BlockFormat& format, BlockRuns runs, BlockBatch& batch) {
  VisitFloatType(format.dtype, [&]<typename T>(T) {
    RaiseRunPeaks<T>(runs, 0, format.symmetric ? ~kSignBit : ~0U, batch.above);
    if (!format.symmetric) RaiseRunPeaks<T>(runs, kSignBit, ~0U, batch.below);
  });
}

// One block's arithmetic on its values.
template <typename T>
class BlockVec {
 public:
  // With `and_next`, the upper half of the lanes belongs to the next block.
  HWY_INLINE BlockVec(const BlockFormat& format, const BlockBatch& batch, int64_t i,
                      bool and_next = false)
      : format_(format),
        scale_(Spread(batch.scale + i, and_next)),
        factor_(Spread(batch.factor + i, and_next)),
        before_(format.symmetric ? Splat(format.before) : Spread(batch.before + i, and_next)),
        after_(format.symmetric ? Splat(format.after) : Spread(batch.after + i, and_next)) {}

  HWY_INLINE FloatVec Unclamped(FloatVec x) const {
    if (format_.multiplies()) return hn::Add(hn::Mul(x, factor_), before_);
    const FloatVec quotient = hn::Div(x, factor_);
    if (format_.scaling != Scaling::kAffine) return hn::Add(quotient, before_);
    const FloatVec shifted = hn::Add(RoundVecTo(kDTypeOf<T>, quotient), before_);
    return format_.symmetric ? shifted : RoundVecTo(kDTypeOf<T>, shifted);
  }

  HWY_INLINE FloatVec ValueAt(FloatVec unclamped) const {
    const FloatVec clamped =
        hn::Min(hn::Max(unclamped, Splat(format_.lowest)), Splat(format_.element.greatest));
    const FloatVec level =
        format_.is_integer ? Rint(clamped) : RoundVecTo(format_.element, clamped);
    return hn::Mul(hn::Add(level, after_), scale_);
  }

  HWY_INLINE void StoreClipped(FloatVec unclamped, uint8_t* out) const {
    const auto is_clipped = hn::Or(hn::Lt(unclamped, Splat(format_.reach_below)),
                                   hn::Gt(unclamped, Splat(format_.reach_above)));
    const hn::Rebind<uint8_t, Floats> d;
    hn::StoreU(hn::DemoteTo(d, hn::IfThenElseZero(hn::RebindMask(Ints(), is_clipped), Bits(1))), d,
               out);
  }

 private:
  static HWY_INLINE FloatVec Spread(const float* field, bool and_next) {
    if (!and_next) return Splat(field[0]);
    return hn::IfThenElse(hn::FirstN(Floats(), FloatLanes() / 2), Splat(field[0]), Splat(field[1]));
  }

  const BlockFormat& format_;
  FloatVec scale_;
  FloatVec factor_;
  FloatVec before_;
  FloatVec after_;
};

template <typename T>
void AddRunErrors(const BlockFormat format, BlockRuns runs, const BlockBatch& batch,
                  double* errors) {
  const T* values = static_cast<const T*>(runs.values);
  for (int64_t i = 0, run = 0; i < runs.count; ++run) {
    const int64_t end = Lesser(i + runs.length, runs.count);
    const BlockVec<T> block(format, batch, run);
    const float unit = ErrorUnitOf(batch.PeaksAt(run));
    DoubleVec sum = hn::Zero(Doubles());
    for (; i + FloatLanes() <= end; i += FloatLanes()) {
      const FloatVec x = LoadValues(values + i);
      const FloatVec y = AsOutput<T>(block.ValueAt(block.Unclamped(x)));
      const FloatVec error = hn::Mul(hn::Sub(y, x), Splat(unit));
      sum = AddLanes(sum, hn::Round(hn::Mul(error, error)));
    }
    errors[run] += Total(sum);
    for (; i < end; ++i) {
      const float x = Widen(values[i]);
      errors[run] += WholeSquaredError(x, FakeQuantizeValue(x, format, batch.ScaleAt(run)), unit);
    }
  }
}

inline void AddBlockErrors(const BlockFormat& format, BlockRuns runs, const BlockBatch& batch,
                           double* errors) {
  VisitFloatType(format.dtype,
                 [&]<typename T>(T) { AddRunErrors<T>(format, runs, batch, errors); });
}

// Its arguments fix the tests in BlockVec, so that the loop has none left.
template <typename T, Scaling kScaling, bool kInteger, bool kSymmetric, bool kHalves = false>
void QuantizeRegisters(BlockFormat format, BlockRuns runs, const BlockBatch& batch, int64_t ahead,
                       bool bypass_cache, T* out) {
  format.scaling = kScaling;
  format.is_integer = kInteger;
  format.symmetric = kSymmetric;
  const T* x = static_cast<const T*>(runs.values);
  const T* const last = x + runs.count;
  for (int64_t run = 0; x < last; run += kHalves ? 2 : 1) {
    const BlockVec<T> block(format, batch, run, kHalves);
    const T* const end = x + runs.length;
    do {
      PrefetchAhead(x, 1, ahead);
      Register<T> values = Register<T>::Load(x);
      for (FloatVec& each : values.vectors) each = block.ValueAt(block.Unclamped(each));
      values.Store(bypass_cache, out);
      x += Register<T>::Size();
      out += Register<T>::Size();
    } while (!kHalves && x < end);
  }
}

// Null if there is no loop for that.
template <typename T>
auto RegisterLoopFor(const BlockFormat& format, bool by_halves) {
  // The formats that are not affine differ here only in whether they multiply or divide.
  constexpr Scaling kMultiplies = Scaling::kPowerOfTwo;
  constexpr Scaling kDivides = Scaling::kNvfp4ModelOpt;
  constexpr Scaling kAffine = Scaling::kAffine;
  constexpr bool kHalves = Register<T>::kVectors == 2;
  if (format.multiplies()) {
    return by_halves ? QuantizeRegisters<T, kMultiplies, false, true, kHalves>
                     : QuantizeRegisters<T, kMultiplies, false, true>;
  }
  if (format.scaling != kAffine) {
    return by_halves ? QuantizeRegisters<T, kDivides, false, true, kHalves>
                     : QuantizeRegisters<T, kDivides, false, true>;
  }
  return by_halves           ? nullptr
         : !format.symmetric ? QuantizeRegisters<T, kAffine, true, false>
         : format.is_integer ? QuantizeRegisters<T, kAffine, true, true>
                             : QuantizeRegisters<T, kAffine, false, true>;
}

template <typename T>
void QuantizeRuns(const BlockFormat format, BlockRuns runs, const BlockBatch& batch, int64_t ahead,
                  bool bypass_cache, T* out, uint8_t* clipped) {
  const T* values = static_cast<const T*>(runs.values);
  int64_t run = 0;
  if constexpr (WholeRuns<T>::kPossible) {
    const WholeRuns<T> whole(runs);
    if (const auto loop = RegisterLoopFor<T>(format, whole.are_halves);
        loop && clipped == nullptr) {
      const bool is_aligned = reinterpret_cast<uintptr_t>(out) % sizeof(IntVec) == 0;
      run = whole.count;
      loop(format, {values, run * runs.length, runs.length}, batch, ahead,
           bypass_cache && is_aligned, out);
    }
  }
  for (int64_t i = run * runs.length; i < runs.count; ++run) {
    const int64_t end = Lesser(i + runs.length, runs.count);
    const BlockVec<T> block(format, batch, run);
    for (; i + FloatLanes() <= end; i += FloatLanes()) {
      PrefetchAhead(values + i, 1, ahead);
      const FloatVec unclamped = block.Unclamped(LoadValues(values + i));
      StoreValues(AsOutput<T>(block.ValueAt(unclamped)), out + i);
      if (clipped != nullptr) block.StoreClipped(unclamped, clipped + i);
    }
    for (; i < end; ++i) {
      const float x = Widen(values[i]);
      const BlockScale scale = batch.ScaleAt(run);
      out[i] = Narrow<T>(FakeQuantizeValue(x, format, scale));
      if (clipped != nullptr) clipped[i] = IsClipped(Unclamped(x, format, scale), format);
    }
  }
}

inline void QuantizeBlockRuns(const BlockFormat& format, BlockRuns runs, const BlockBatch& batch,
                              int64_t ahead, bool bypass_cache, void* out, uint8_t* clipped) {
  VisitFloatType(format.dtype, [&]<typename T>(T) {
    QuantizeRuns(format, runs, batch, ahead, bypass_cache, static_cast<T*>(out), clipped);
  });
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
