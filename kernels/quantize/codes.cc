// Quantization's codes. Each value first becomes a byte, and those are then packed.
#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/quantize/quantization.h"

namespace calibrant {
namespace {

// The scales of so many values' blocks stay in the cache with those values.
constexpr int64_t kEncodedAtOnce = 1 << 16;

constexpr uint8_t kNanCode = 0x7F;  // In both FP8 formats.
constexpr uint8_t kMxNanScale = 0xFF;

// An integer is in two's complement. A format that has no NaN gives it the code of zero.
uint8_t ElementCode(const BlockFormat& format, float level) {
  if (IsNan(level)) return !format.is_integer && format.element.bits == 8 ? kNanCode : 0;
  return format.is_integer ? static_cast<int>(level) : CodeOf(format.element, level);
}

void PutScale(float scale, int64_t index, Tensor& scales) {
  VisitFloatType(scales.dtype,
                 [&]<typename T>(T) { scales.elements<T>()[index] = Narrow<T>(scale); });
}

void PutBlock(const BlockFormat& format, const BlockScale& block, int64_t index, Codes& codes) {
  if (codes.zero_points)
    codes.zero_points->elements<int8_t>()[index] = static_cast<int8_t>(block.before);
  if (format.scaling == Scaling::kAffine) return PutScale(block.stored, index, codes.scales);
  uint8_t& scale = codes.scales.elements<uint8_t>()[index];
  if (format.scaling == Scaling::kPowerOfTwo) {
    scale = IsNan(block.stored) ? kMxNanScale : static_cast<uint8_t>(block.stored);
  } else {
    scale = IsNan(block.stored) ? kNanCode : CodeOf(E4M3(), block.stored);
  }
}

// The job has found its scales.
template <typename T>
void PutElements(const BlockJob& job, uint8_t* out) {
  const BlockFormat format = job.format;
  const T* x = static_cast<const T*>(job.values);
  for (int64_t row = 0; row < job.rows; ++row, x += job.columns, out += job.columns) {
    const BlockScale* next = job.scales + row / job.block_rows * job.blocks_per_row();
    for (int64_t left = 0; left < job.columns; left += job.block_columns) {
      const BlockScale block = *next++;
      for (int64_t i = left; i < std::min(left + job.block_columns, job.columns); ++i)
        out[i] = ElementCode(format, LevelAt(Unclamped(Widen(x[i]), format, block), format));
    }
  }
}

absl::Status EncodeEachBlock(const BlockPlan& plan, Backend& backend, const void* x, Codes& codes) {
  const BlockFormat& format = plan.format();
  const bool is_affine = format.scaling == Scaling::kAffine;
  codes.scales = Tensor::Zeros(is_affine ? format.dtype : DType::kUint8, plan.scale_shape());
  if (!format.symmetric) codes.zero_points = Tensor::Zeros(DType::kInt8, plan.scale_shape());
  if (!is_affine && format.scaling != Scaling::kPowerOfTwo) codes.global_scale = format.global;
  std::vector<BlockScale> scales;
  int64_t done = 0;
  return plan.ForEachJob({x}, kEncodedAtOnce, [&](BlockJob job, int64_t first) {
    scales.resize(job.block_count());
    job.scales = scales.data();
    RETURN_IF_ERROR(backend.QuantizeBlocks(job));
    for (const BlockScale& block : scales) PutBlock(format, block, done++, codes);
    VisitFloatType(format.dtype, [&]<typename T>(T) {
      PutElements<T>(job, &codes.elements.elements<uint8_t>()[first]);
    });
    return absl::OkStatus();
  });
}

// The zero points for signed levels. The frameworks number some grids from zero.
std::vector<int32_t> SignedZeroPoints(const Recipe& recipe, std::vector<int32_t> zero_points) {
  const bool is_unsigned = recipe.convention == Convention::kTensorFlow ||
                           (recipe.convention <= Convention::kOnnx && !recipe.symmetric);
  if (recipe.format != Format::kInt || !is_unsigned) return zero_points;
  for (int32_t& zero : zero_points) zero -= 1 << (recipe.bits - 1);
  return zero_points;
}

void EncodeOnGrids(const Quantization& quantization, const void* x, Codes& codes) {
  const Recipe& recipe = quantization.recipe;
  const std::vector<Grid> grids = quantization.Grids();
  Shape shape = {std::ssize(grids)};
  if (recipe.IsPerChannel() && !grids.empty()) {
    shape.assign(quantization.shape.size(), 1);
    shape[*ResolveAxis(quantization.axis, quantization.shape)] = std::ssize(grids);
  }
  const bool is_in_type = recipe.convention == Convention::kCompressedTensors;
  codes.scales = Tensor::Zeros(is_in_type ? quantization.dtype : DType::kFloat32, shape);
  if (grids.empty()) return;
  for (int64_t i = 0; i < std::ssize(grids); ++i) PutScale(grids[i].scale, i, codes.scales);
  const std::vector<int32_t> zeros = SignedZeroPoints(recipe, quantization.range->zero_point);
  if (!recipe.IsSymmetric() || std::ranges::any_of(zeros, [](int32_t zero) { return zero != 0; })) {
    codes.zero_points = Tensor::Zeros(DType::kInt8, shape);
    std::ranges::copy(zeros, codes.zero_points->elements<int8_t>().begin());
  }

  const BlockFormat format = BlockFormatOf(recipe, quantization.dtype);
  const std::span<uint8_t> out = codes.elements.elements<uint8_t>();
  const Slice slice = quantization.SliceOf(x);
  VisitFloatType(slice.dtype, [&]<typename T>(T) {
    slice.ForEachRun(slice.count, [&](int64_t channel, const Slice& run) {
      const Grid& grid = grids[channel];
      const auto zero = static_cast<float>(zeros[channel]);
      for (int64_t i = run.first; i < run.first + run.count; ++i) {
        const float steps =
            FakeQuantizeValue(Widen(static_cast<const T*>(x)[i]), grid) / grid.scale;
        const float unclamped = !format.is_integer ? steps : IsNan(steps) ? zero : steps + zero;
        out[i] = ElementCode(format, LevelAt(unclamped, format));
      }
    });
  });
}

// Makes the bytes along an axis a little-endian stream of `bits` each, in words of `Word`. Integers
// are counted from their lowest level.
template <typename Word>
Tensor Packed(const Tensor& bytes, int axis, const BlockFormat& format) {
  constexpr int kWordBits = 8 * sizeof(Word);
  const int bits = format.element.bits;
  const uint32_t offset = format.is_integer ? 1U << (bits - 1) : 0;
  Shape shape = bytes.shape.empty() ? Shape{1} : bytes.shape;
  const int64_t length = shape.end()[axis];
  const int64_t inner = axis == -1 ? 1 : shape.back();
  const int64_t words = shape.end()[axis] = CeilDiv(length * bits, kWordBits);
  Tensor packed = Tensor::Zeros(kDTypeOf<Word>, shape);
  for (int64_t line = 0; line * length < std::ssize(bytes.data); ++line) {
    const uint8_t* in = &bytes.elements<uint8_t>()[line / inner * length * inner + line % inner];
    int64_t out = line / inner * words * inner + line % inner;
    uint64_t pending = 0;
    for (int64_t i = 0, held = 0; i < length; ++i) {
      pending |= uint64_t{(in[i * inner] + offset) & ((1U << bits) - 1)} << held;
      for (held += bits; held >= kWordBits || (i + 1 == length && held > 0); held -= kWordBits) {
        packed.elements<Word>()[std::exchange(out, out + inner)] = static_cast<Word>(pending);
        pending >>= kWordBits;
      }
    }
  }
  return packed;
}

}  // namespace

absl::Status Quantization::CheckEncodable() const {
  if (recipe.bits > 8) return InvalidArgument("codes need bits of 2 to 8, got {}", recipe.bits);
  const int64_t columns = shape.empty() ? 1 : shape.back();
  const std::optional<int> width = recipe.GroupSize();
  if (!width || columns % *width == 0) return absl::OkStatus();
  return InvalidArgument(
      "codes cannot hold a shorter last block, and the last axis of shape {} is no multiple of {}",
      ToString(shape), *width);
}

absl::StatusOr<Codes> Quantization::Encode(Backend& backend, const void* x) const {
  RETURN_IF_ERROR(CheckEncodable());
  const BlockFormat format = BlockFormatOf(recipe, dtype);
  Codes codes = {Tensor::Zeros(format.is_integer ? DType::kInt8 : DType::kUint8, shape)};
  if (recipe.HasBlocks()) {
    RETURN_IF_ERROR(EncodeEachBlock(Blocks(), backend, x, codes));
  } else {
    EncodeOnGrids(*this, x, codes);
  }
  if (format.element.bits == 8 && !(format.is_integer && recipe.group_size)) return codes;
  codes.elements = format.is_integer ? Packed<int32_t>(codes.elements, -1, format)
                                     : Packed<uint8_t>(codes.elements, -1, format);
  if (codes.zero_points && codes.zero_points->shape.size() >= 2 && !recipe.block)
    codes.zero_points = Packed<int32_t>(*codes.zero_points, -2, format);
  return codes;
}

}  // namespace calibrant
