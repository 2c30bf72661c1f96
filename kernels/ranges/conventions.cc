#include "kernels/ranges/conventions.h"

#include <algorithm>
#include <cmath>

#include "kernels/blocks/plan.h"

namespace calibrant {
namespace {

// Below this too, the scale or its inverse overflows.
constexpr float kLeastWidth = 0x1p-100F;

bool UsesTensorFlow(const Recipe& recipe) {
  return recipe.format == Format::kInt && recipe.convention == Convention::kTensorFlow;
}

float ToEnd(double value) {
  return static_cast<float>(std::clamp<double>(value, -kGreatestEnd, kGreatestEnd)) + 0.0F;
}

// Doubling is exact, so the ends keep their ratio.
Ends WithLeastWidth(Ends ends) {
  while (ends.min < ends.max && ends.max - ends.min < kLeastWidth)
    ends = {ends.min * 2, ends.max * 2};
  return ends;
}

Ends Symmetric(const Recipe& recipe, Ends ends) {
  const auto count = static_cast<float>(1 << recipe.bits);
  const float ratio = UsesTensorFlow(recipe) && !recipe.narrow_range ? -(count - 2) / count : -1;
  const float max = std::min(ends.max, -kGreatestEnd * ratio);
  return {ToEnd(std::min(ends.min, max / ratio)), ToEnd(std::max(max, ends.min * ratio))};
}

// Slides the range until zero is one of the levels.
Quantizer TensorFlow(const Recipe& recipe, Ends ends) {
  const float qmin = recipe.narrow_range ? 1 : 0;
  const auto qmax = static_cast<float>((1 << recipe.bits) - 1);
  if (ends.min == ends.max) return {.zero_point = static_cast<int32_t>(qmin)};

  const float scale = (ends.max - ends.min) / (qmax - qmin);
  const float inverse_scale = (qmax - qmin) / (ends.max - ends.min);  // Not always 1 / scale.
  const float zero_point = std::round(std::clamp(qmin - ends.min / scale, qmin, qmax));
  const float lo = (qmin - zero_point) * scale;
  const float hi = (qmax - zero_point) * scale;
  return {{lo, hi, scale, std::floor(-lo * inverse_scale + 0.5F), Rule::kTensorFlow},
          static_cast<int32_t>(zero_point)};
}

// The least and the greatest level of a PyTorch or ONNX grid.
Ends LevelsOf(const Recipe& recipe) {
  const auto half = static_cast<float>(1 << (recipe.bits - 1));
  if (!recipe.symmetric) return {0, 2 * half - 1};
  return {recipe.narrow_range ? 1 - half : -half, half - 1};
}

Quantizer PyTorch(const Recipe& recipe, Ends ends) {
  const auto [qmin, qmax] = LevelsOf(recipe);
  const float exact =
      recipe.symmetric ? ends.max / ((qmax - qmin) / 2) : (ends.max - ends.min) / (qmax - qmin);
  const float scale = std::max(exact, 0x1p-23F);
  const float zero_point =
      recipe.symmetric ? 0 : std::clamp(qmin - std::rint(ends.min / scale), qmin, qmax);
  return {{qmin - zero_point, qmax - zero_point, scale, 1 / scale, Rule::kPyTorch},
          static_cast<int32_t>(zero_point)};
}

Quantizer Onnx(const Recipe& recipe, Ends ends) {
  const auto [qmin, qmax] = LevelsOf(recipe);
  double scale =
      recipe.symmetric ? double{ends.max} / qmax : (double{ends.max} - ends.min) / (qmax - qmin);
  if (scale == 0) scale = 1;
  const auto zero_point =
      static_cast<float>(recipe.symmetric ? 0 : std::rint(qmin - ends.min / scale));
  return {{qmin - zero_point, qmax - zero_point, static_cast<float>(scale), 0, Rule::kOnnx},
          static_cast<int32_t>(zero_point)};
}

Quantizer Fp8(Rule rule, Ends ends) {
  const float greatest = Fp8FormatOf(rule).greatest;
  const float scale = ends.max > 0 ? ends.max / greatest : 1;
  // amax / scale can round to just above the greatest level, and is not clipped.
  const float end = std::max(greatest, ends.max / scale);
  return {{-end, end, scale, 0, rule}};
}

// A grid has the scale that one block with its ends would have.
Quantizer CompressedTensors(const Recipe& recipe, Ends ends, DType dtype) {
  const BlockFormat format = BlockFormatOf(recipe, dtype);
  BlockScale block = AffineScale(format, RoundTo(dtype, -ends.min), RoundTo(dtype, ends.max));
  // The range is wider than float16 holds.
  if (std::isinf(block.scale))
    block = AffineScale(BlockFormatOf(recipe, DType::kFloat32), -ends.min, ends.max);
  const float zero = block.before;
  if (!format.is_integer) {
    const float end =
        std::clamp(RoundTo(dtype, ends.max / block.scale), -format.lowest, format.reach_above);
    return {{-end, end, block.scale, 0, Rule::kCompressedFp8, dtype}};
  }
  return {{format.lowest - zero, format.element.greatest - zero, block.scale, zero,
           Rule::kCompressedInt, dtype},
          static_cast<int32_t>(zero)};
}

}  // namespace

Ends FinalEnds(const Recipe& recipe, double min, double max) {
  // Unless the range holds zero, TensorFlow slides it there and clips the data.
  const Ends ends = WithLeastWidth({ToEnd(std::min(min, 0.0)), ToEnd(std::max(max, 0.0))});
  return recipe.IsSymmetric() ? Symmetric(recipe, ends) : ends;
}

Ends FinalFixedEnds(const Recipe& recipe, float min, float max) {
  const Ends ends = {ToEnd(min), ToEnd(max)};
  return UsesTensorFlow(recipe) && ends.min < ends.max ? WithLeastWidth(ends)
                                                       : FinalEnds(recipe, min, max);
}

Quantizer QuantizerOf(const Recipe& recipe, Ends ends, DType dtype) {
  if (recipe.convention == Convention::kCompressedTensors)
    return CompressedTensors(recipe, ends, dtype);
  if (recipe.format == Format::kFp8E4M3) return Fp8(Rule::kFp8E4M3, ends);
  if (recipe.format == Format::kFp8E5M2) return Fp8(Rule::kFp8E5M2, ends);
  if (recipe.convention == Convention::kPyTorch) return PyTorch(recipe, ends);
  return recipe.convention == Convention::kOnnx ? Onnx(recipe, ends) : TensorFlow(recipe, ends);
}

}  // namespace calibrant
