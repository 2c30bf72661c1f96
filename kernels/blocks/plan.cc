#include "kernels/blocks/plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

Minifloat ElementOf(const Recipe& recipe) {
  switch (recipe.format) {
    case Format::kInt:
      return {.greatest = static_cast<float>((1 << (recipe.bits - 1)) - 1), .bits = recipe.bits};
    case Format::kMxFp4:
    case Format::kNvfp4: return E2M1();
    case Format::kMxFp6E2M3: return E2M3();
    case Format::kMxFp6E3M2: return E3M2();
    case Format::kFp8E4M3:
    case Format::kMxFp8E4M3: return E4M3();
    case Format::kFp8E5M2:
    case Format::kMxFp8E5M2: break;
  }
  return E5M2();
}

Scaling ScalingOf(const Recipe& recipe) {
  if (recipe.IsMx()) return Scaling::kPowerOfTwo;
  if (recipe.format != Format::kNvfp4) return Scaling::kAffine;
  if (recipe.convention == Convention::kTorchao) return Scaling::kNvfp4Torchao;
  return recipe.convention == Convention::kModelOpt ? Scaling::kNvfp4ModelOpt
                                                    : Scaling::kNvfp4CompressedTensors;
}

// Each MX rule takes the next power of two from some fraction of the peak on.
uint32_t CarryOf(const Recipe& recipe, Minifloat element) {
  constexpr uint32_t kFraction = (1U << 23) - 1;
  const auto half_step = [](int fraction_bits) { return 1U << (22 - fraction_bits); };
  if (recipe.convention == Convention::kCompressedTensors)
    return half_step(recipe.format == Format::kMxFp6E2M3 ? element.fraction_bits : 1);
  if (recipe.scale_rule == ScaleRule::kEven) return half_step(element.fraction_bits);
  if (recipe.scale_rule == ScaleRule::kRceil) return ~MagnitudeBits(element.greatest) & kFraction;
  return 0;
}

// Integers gain by clipping, and more so with few bits. A float's levels repeat with each doubling,
// so its gain is in where between two doublings the values fall.
ScaleSearch SearchOf(const Recipe& recipe) {
  if (recipe.IsMx()) return {0.5F, 1.5F, 2};
  if (recipe.format != Format::kInt) return {0.8125F, 0.0625F, 16};
  constexpr int kCount = 24;
  const float first = recipe.bits <= 3 ? 0.35F : recipe.bits <= 5 ? 0.6F : 0.85F;
  return {first, (1.1F - first) / (kCount - 1), kCount};
}

// A scale that is not a power of two is rounded, or leaves the peak half a step outside by design.
// Neither counts as clipping.
float ReachBeyondLevels(const BlockFormat& format) {
  if (format.scaling == Scaling::kPowerOfTwo) return 0;
  const float greatest = format.element.greatest;
  if (format.is_integer) return 0.5F + (greatest + 1) / 64;
  return std::ldexp(0.5F, std::ilogb(greatest) - format.element.fraction_bits);
}

}  // namespace

BlockFormat BlockFormatOf(const Recipe& recipe, DType dtype) {
  BlockFormat format = {.scaling = ScalingOf(recipe),
                        .dtype = dtype,
                        .element = ElementOf(recipe),
                        .is_integer = recipe.format == Format::kInt,
                        .symmetric = recipe.IsSymmetric()};
  format.lowest = -format.element.greatest - (format.is_integer ? 1.0F : 0.0F);
  format.reach_below = format.lowest - ReachBeyondLevels(format);
  format.reach_above = format.element.greatest + ReachBeyondLevels(format);
  if (recipe.IsMx()) format.carry = CarryOf(recipe, format.element);
  if (recipe.ChosenConvention() == Convention::kTorchao) format.before = -0.0F;
  if (recipe.ChosenConvention() == Convention::kModelOpt) format.after = 0;
  if (recipe.method == Method::kMse) format.search = SearchOf(recipe);
  return format;
}

BlockPlan::BlockPlan(const Recipe& recipe, DType dtype, const Shape& shape, float tensor_peak)
    : matrix_{BlockFormatOf(recipe, dtype)}, scale_shape_(shape.empty() ? Shape{1} : shape) {
  if (recipe.format == Format::kNvfp4) matrix_.format.SetTensorPeak(tensor_peak);
  const int64_t count = ElementCount(shape);
  const int64_t columns = std::max<int64_t>(scale_shape_.back(), 1);
  const int64_t width = recipe.block       ? recipe.block->columns
                        : recipe.per_token ? columns
                                           : *recipe.GroupSize();
  matrix_.rows = count / columns;
  matrix_.columns = columns;
  matrix_.block_columns = std::min(width, columns);
  scale_shape_.back() = CeilDiv(scale_shape_.back(), width);

  if (recipe.block && shape.size() >= 2) {
    int64_t& rows = scale_shape_.rbegin()[1];
    matrix_.block_rows = std::clamp<int64_t>(rows, 1, recipe.block->rows);
    if (rows % matrix_.block_rows != 0) matrix_count_ = std::exchange(matrix_.rows, rows) / rows;
    rows = CeilDiv(rows, matrix_.block_rows);
  }
  // Equal blocks that follow each other in memory become a row each, however the tensor is shaped.
  if (matrix_.block_rows == 1 && columns % matrix_.block_columns == 0) {
    matrix_.columns = matrix_.block_columns;
    matrix_.rows = count / matrix_.columns;
  }
}

double BlockPlan::bits_per_value() const {
  const BlockFormat& format = matrix_.format;
  const int64_t scale_bits = format.scaling == Scaling::kAffine ? 8 * SizeOf(format.dtype) : 8;
  const int64_t block_bits = scale_bits + (format.symmetric ? 0 : format.element.bits);
  return format.element.bits + static_cast<double>(block_bits * matrix_.block_count()) /
                                   static_cast<double>(std::max<int64_t>(matrix_.count(), 1));
}

absl::Status BlockPlan::ForEachJob(const Arrays& arrays, int64_t max_values,
                                   const JobVisitor& visit) const {
  BlockJob matrix = matrix_;
  matrix.values = arrays.values;
  matrix.out = arrays.out;
  matrix.clipped = arrays.clipped;
  matrix.scales = arrays.scales;
  const int64_t band = matrix.block_rows * matrix.columns;
  const int64_t rows = std::max<int64_t>(max_values / band, 1) * matrix.block_rows;
  for (int64_t i = 0; i < matrix_count_; ++i) {
    for (int64_t row = 0; row < matrix.rows; row += std::min(rows, matrix.rows))
      RETURN_IF_ERROR(visit(matrix.Rows(row, rows), i * matrix.count() + row * matrix.columns));
    matrix = matrix.Advanced(matrix.count(), matrix.block_count());
  }
  return absl::OkStatus();
}

}  // namespace calibrant
