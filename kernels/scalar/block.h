// Block formats, one block and one value at a time. A block is a few adjacent values that share a
// scale, which comes from their own extremes. docs/blocks.md has the formulas. Every operation
// rounds on its own: this must be compiled without fused multiply-add.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/scalar/minifloat.h"

namespace calibrant {

// How a block's extremes become its scale.
enum class Scaling {
  kPowerOfTwo,  // MX.
  kAffine,      // compressed-tensors' integers and FP8.
  kNvfp4CompressedTensors,
  kNvfp4Torchao,
  kNvfp4ModelOpt,
};

// The product of NVFP4's greatest element and its greatest scale.
inline constexpr float kNvfp4Reach = 6 * 448;

// A block's largest magnitudes below and above zero, as the bits of float32. They compare as
// integers, with NaN above infinity. A symmetric format keeps both sides in `above`.
struct Peaks {
  uint32_t below = 0;
  uint32_t above = 0;

  CALIBRANT_HOST_DEVICE uint32_t greatest() const { return Greater(below, above); }
};

// A value's level is the one nearest to `x / factor + before`, or under some formats to
// `x * factor + before`. It stands for `(level + after) * scale`. Without a zero point the two
// addends are zeros, whose signs decide the sign of a zero level as the format's library does.
struct BlockScale {
  float scale;
  float factor;
  float before;
  float after;
  float stored;  // What a checkpoint holds: MX's biased exponent, NVFP4's E4M3, or `scale`.
};

// Method mse also tries a block's extremes times `first`, `first + step` and so on.
struct ScaleSearch {
  float first = 1;
  float step = 0;
  int count = 0;

  CALIBRANT_HOST_DEVICE float Ratio(int i) const { return first + static_cast<float>(i) * step; }
};

struct BlockFormat {
  Scaling scaling = Scaling::kAffine;
  DType dtype = DType::kFloat32;  // The tensor's.
  Minifloat element = E4M3();     // For integers, only its bits and its greatest level.
  float lowest = -448;            // The lowest level.
  bool is_integer = false;
  bool symmetric = true;

  // A value is clipped if it lies outside these, in levels.
  float reach_below = 0;
  float reach_above = 0;

  uint32_t carry = 0;  // MX: added to the peak's bits, which may raise its exponent.
  float global = 1;    // NVFP4: the scale of the scales, as its library holds it.
  float before = 0;    // As in BlockScale, without a zero point.
  float after = -0.0F;
  ScaleSearch search;

  CALIBRANT_HOST_DEVICE bool multiplies() const {
    return scaling == Scaling::kPowerOfTwo || scaling == Scaling::kNvfp4Torchao;
  }

  // Sets `global` from the largest magnitude in the tensor's range.
  CALIBRANT_HOST_DEVICE void SetTensorPeak(float peak) {
    global = scaling == Scaling::kNvfp4CompressedTensors
                 ? RoundTo(dtype, RoundTo(dtype, 1 / RoundTo(dtype, peak)) * kNvfp4Reach)
                 : peak / kNvfp4Reach;
    if (!(global > 0 && global <= FLT_MAX)) global = 1;
  }

  CALIBRANT_HOST_DEVICE void Raise(Peaks& peaks, float x) const {
    const bool is_below = !symmetric && (BitCast<uint32_t>(x) & kSignBit) != 0;
    peaks.below = Greater(peaks.below, is_below ? MagnitudeBits(x) : 0);
    peaks.above = Greater(peaks.above, is_below ? 0 : MagnitudeBits(x));
  }
};

// What compressed-tensors puts in the place of a zero scale.
CALIBRANT_HOST_DEVICE constexpr float EpsilonOf(DType dtype) {
  return dtype == DType::kBFloat16 ? 0x1p-7F : dtype == DType::kFloat16 ? 0x1p-10F : 0x1p-23F;
}

CALIBRANT_HOST_DEVICE inline BlockScale AffineScale(const BlockFormat& format, float below,
                                                    float above) {
  const DType dtype = format.dtype;
  const float levels = format.element.greatest - format.lowest;
  float scale = RoundTo(
      dtype, format.symmetric ? above / (levels / 2) : RoundTo(dtype, above + below) / levels);
  float zero = 0;
  if (!format.symmetric) {
    zero = RoundTo(dtype, format.lowest + RoundTo(dtype, below / scale));
    zero = IsNan(zero) ? 0 : rintf(Lesser(zero, format.element.greatest)) + 0.0F;
  }
  if (scale == 0) scale = EpsilonOf(dtype);
  return {scale, scale, zero, -zero, scale};
}

CALIBRANT_HOST_DEVICE inline BlockScale PowerOfTwoScale(const BlockFormat& format, float peak) {
  const int top = static_cast<int>(MagnitudeBits(format.element.greatest) >> 23) - 127;
  const int biased = Greater(static_cast<int>((MagnitudeBits(peak) + format.carry) >> 23) - top, 0);
  const float scale = biased == 0 ? 0x1p-127F : BitCast<float>(biased << 23);
  // Any scale serves a block of zeros, and CPUs are slow with a subnormal one.
  return {peak == 0 ? 1 : scale, BitCast<float>((254 - biased) << 23), format.before, format.after,
          static_cast<float>(biased)};
}

CALIBRANT_HOST_DEVICE inline BlockScale Nvfp4Scale(const BlockFormat& format, float peak) {
  const float global = format.global;
  const auto to_e4m3 = [](float x, float least) {
    return RoundTo(E4M3(), Lesser(Greater(x, least), E4M3().greatest));
  };
  float stored = 0;
  float scale = 0;
  float factor = 0;
  if (format.scaling == Scaling::kNvfp4CompressedTensors) {
    stored = to_e4m3(global * RoundTo(format.dtype, peak / 6), 0);
    if (stored == 0) stored = 0.125F;
    factor = scale = stored / global;
  } else if (format.scaling == Scaling::kNvfp4ModelOpt) {
    const float exact = peak / (6 * global);
    stored = to_e4m3(exact == 0 ? 1 : exact, 0x1p-9F);
    factor = scale = stored * global;
  } else {
    stored = to_e4m3(peak / 6 / global, 0x1p-6F);
    scale = stored * global;
    factor = 1 / global / stored;
  }
  // The libraries give NaN where a tiny tensor takes the factor out of float32's range.
  if (factor == 0 || factor > FLT_MAX) return {0, 1, format.before, format.after, 0};
  return {scale, factor, format.before, format.after, stored};
}

// For the block's extremes times `ratio`. A block with NaN or an infinity has a NaN scale.
CALIBRANT_HOST_DEVICE inline BlockScale ScaleOf(const BlockFormat& format, Peaks peaks,
                                                float ratio = 1) {
  if (peaks.greatest() >= kInfinityBits) return {NAN, NAN, 0, 0, NAN};
  const float above = BitCast<float>(peaks.above) * ratio;
  if (format.scaling == Scaling::kAffine)
    return AffineScale(format, BitCast<float>(peaks.below) * ratio, above);
  return format.scaling == Scaling::kPowerOfTwo ? PowerOfTwoScale(format, above)
                                                : Nvfp4Scale(format, above);
}

// Where `x` lies among the levels.
CALIBRANT_HOST_DEVICE inline float Unclamped(float x, const BlockFormat& format,
                                             const BlockScale& block) {
  if (format.multiplies()) return x * block.factor + block.before;
#ifdef __CUDA_ARCH__
  // A GPU's division has a slow path for a zero dividend.
  const float quotient = (x == 0 ? block.factor : x) / block.factor * (x == 0 ? x : 1);
#else
  const float quotient = x / block.factor;
#endif
  if (format.scaling != Scaling::kAffine) return quotient + block.before;
  const float shifted = RoundTo(format.dtype, quotient) + block.before;
  return format.symmetric ? shifted : RoundTo(format.dtype, shifted);
}

CALIBRANT_HOST_DEVICE inline float LevelAt(float unclamped, const BlockFormat& format) {
  const float clamped = Lesser(Greater(unclamped, format.lowest), format.element.greatest);
  return format.is_integer ? rintf(clamped) : RoundTo(format.element, clamped);
}

CALIBRANT_HOST_DEVICE inline bool IsClipped(float unclamped, const BlockFormat& format) {
  return unclamped < format.reach_below || unclamped > format.reach_above;
}

CALIBRANT_HOST_DEVICE inline float ValueOfLevel(float level, const BlockScale& block) {
  return (level + block.after) * block.scale;
}

// The fake-quantized value, rounded to the tensor's type. float16 saturates.
CALIBRANT_HOST_DEVICE inline float FakeQuantizeValue(float x, const BlockFormat& format,
                                                     const BlockScale& block) {
  const float y = ValueOfLevel(LevelAt(Unclamped(x, format, block), format), block);
  const bool saturates = format.dtype == DType::kFloat16 && fabsf(y) > E5M10().greatest;
  return saturates ? copysignf(E5M10().greatest, y) : RoundTo(format.dtype, y);
}

// The search measures each squared error as a whole number, in units that follow the block's peak.
// Their sum in a double is then exact, so every back end picks the same scale.
CALIBRANT_HOST_DEVICE inline float ErrorUnitOf(Peaks peaks) {
  return BitCast<float>((254 + 15 - Greater(peaks.greatest() >> 23, 15U)) << 23);
}

CALIBRANT_HOST_DEVICE inline float WholeSquaredError(float x, float y, float unit) {
  const float error = (y - x) * unit;
  return rintf(error * error);
}

// What another scale's error must be below, to be less than `error` in spite of that rounding.
CALIBRANT_HOST_DEVICE inline double ErrorToBeat(double error, double value_count) {
  return error * (1 - 0x1p-20) - value_count;
}

// The block's scale under any method. `error_of(scale)` sums WholeSquaredError over its values.
template <typename ErrorOf>
CALIBRANT_HOST_DEVICE BlockScale ChooseScale(const BlockFormat& format, Peaks peaks,
                                             double value_count, ErrorOf error_of) {
  BlockScale best = ScaleOf(format, peaks);
  if (format.search.count == 0) return best;
  double least = ErrorToBeat(error_of(best), value_count);
  for (int i = 0; i < format.search.count; ++i) {
    const BlockScale other = ScaleOf(format, peaks, format.search.Ratio(i));
    if (const double error = error_of(other); error < least) {
      least = error;
      best = other;
    }
  }
  return best;
}

}  // namespace calibrant
