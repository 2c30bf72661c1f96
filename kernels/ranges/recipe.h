// A recipe says how to quantize a tensor, and a range is the interval that quantizing covers. A
// grid is the set of levels in a range to which values are rounded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/base/enum_names.h"

namespace calibrant {

// The numbers of Method, Format, Convention and ScaleRule are those of the enums in the protos.
enum class Method {
  kDefault,     // kSigma for kInt under kTensorFlow, kPyTorch or kOnnx, and otherwise kMinMax.
  kSigma,       // The mean, plus and minus k standard deviations.
  kMinMax,      // The window's extremes.
  kPercentile,  // The range that holds `percentile` percent of the values.
  kMse,         // The grid, or each block's scale, with the least squared error.
  kEntropy,     // The threshold with the least Kullback-Leibler divergence.
  kSmoothL1,    // The grid with the least smooth L1 loss.
  kFixed,       // The recipe's own `min` and `max`.
};
enum class Format {
  kInt = 1,
  kFp8E4M3,
  kFp8E5M2,
  kMxFp4,
  kMxFp6E2M3,
  kMxFp6E3M2,
  kMxFp8E4M3,
  kMxFp8E5M2,
  kNvfp4,
};
enum class Convention { kTensorFlow = 1, kPyTorch, kOnnx, kCompressedTensors, kTorchao, kModelOpt };

// Which power of two scales a block of an MX format. A block's peak is its greatest magnitude.
enum class ScaleRule {
  kFloor = 1,  // By the peak's exponent, as the OCP specification says. It may clip the peak.
  kEven,       // By the peak's exponent after the peak is rounded to the element's precision.
  kRceil,      // The least power of two that clips nothing.
};

template <>
struct EnumNames<Method> {
  static constexpr std::pair<Method, std::string_view> kAll[] = {
      {Method::kSigma, "sigma"}, {Method::kMinMax, "minmax"},   {Method::kPercentile, "percentile"},
      {Method::kMse, "mse"},     {Method::kEntropy, "entropy"}, {Method::kSmoothL1, "smooth_l1"},
      {Method::kFixed, "fixed"}};
};

template <>
struct EnumNames<Format> {
  static constexpr std::pair<Format, std::string_view> kAll[] = {{Format::kInt, "int"},
                                                                 {Format::kFp8E4M3, "fp8_e4m3"},
                                                                 {Format::kFp8E5M2, "fp8_e5m2"},
                                                                 {Format::kMxFp4, "mxfp4"},
                                                                 {Format::kMxFp6E2M3, "mxfp6_e2m3"},
                                                                 {Format::kMxFp6E3M2, "mxfp6_e3m2"},
                                                                 {Format::kMxFp8E4M3, "mxfp8_e4m3"},
                                                                 {Format::kMxFp8E5M2, "mxfp8_e5m2"},
                                                                 {Format::kNvfp4, "nvfp4"}};
};

template <>
struct EnumNames<Convention> {
  static constexpr std::pair<Convention, std::string_view> kAll[] = {
      {Convention::kTensorFlow, "tensorflow"},
      {Convention::kPyTorch, "pytorch"},
      {Convention::kOnnx, "onnx"},
      {Convention::kCompressedTensors, "compressed-tensors"},
      {Convention::kTorchao, "torchao"},
      {Convention::kModelOpt, "modelopt"}};
};

template <>
struct EnumNames<ScaleRule> {
  static constexpr std::pair<ScaleRule, std::string_view> kAll[] = {
      {ScaleRule::kFloor, "floor"}, {ScaleRule::kEven, "even"}, {ScaleRule::kRceil, "rceil"}};
};

// A tile of a tensor's last two axes.
struct BlockShape {
  int rows = 0;
  int columns = 0;

  bool operator==(const BlockShape&) const = default;
};

// A block recipe gives each block of a few values a scale of its own, which comes from the batch
// itself. A recipe is a block recipe if it has an MX format or NVFP4, or sets one of `group_size`,
// `block` and `per_token`. Any other recipe has one grid for the tensor, or one for each channel.
struct Recipe {
  Method method = Method::kDefault;
  double k = 3;               // For kSigma.
  double percentile = 99.99;  // For kPercentile.
  std::vector<float> min;     // For kFixed: one value, or one for each channel.
  std::vector<float> max;
  Format format = Format::kInt;
  int bits = 8;               // For kInt: 2 to 16, or to 8 for compressed-tensors and in blocks.
  bool narrow_range = false;  // Leave the lowest level unused.
  bool symmetric = false;
  // The library whose arithmetic to match. TensorFlow has no block formats, so in a block recipe
  // kTensorFlow stands for the default that ChosenConvention gives.
  Convention convention = Convention::kTensorFlow;
  bool per_channel = false;
  std::optional<int> decimals;  // Round the range's ends to 0 to 15 decimals.

  std::optional<ScaleRule> scale_rule;  // For MX. Default kFloor.
  std::optional<int> group_size;    // One scale for each run of this many values on the last axis.
  std::optional<BlockShape> block;  // A scale for each tile.
  bool per_token = false;           // A scale for each row along the last axis.

  // Returns `method`, or the method that kDefault stands for in this recipe.
  Method ChosenMethod() const;

  // Returns `convention`, unless a block recipe has left it at kTensorFlow. The result is then
  // kTorchao for an MX format, and kCompressedTensors for other blocks.
  Convention ChosenConvention() const;

  // Returns a form in which two recipes are equal if they differ only in how they are spelled.
  Recipe Canonical() const;

  bool IsMx() const { return format >= Format::kMxFp4 && format <= Format::kMxFp8E5M2; }
  bool HasBlocks() const { return GroupSize() || block || per_token; }

  // How many values along the last axis share a scale: `group_size`, or the format's own number.
  std::optional<int> GroupSize() const {
    return IsMx() ? 32 : format == Format::kNvfp4 ? 16 : group_size;
  }

  // Among block recipes only NVFP4 has a range, from which it takes its global scale.
  bool HasRange() const { return !HasBlocks() || format == Format::kNvfp4; }
  bool NeedsStatistics() const { return HasRange() && method != Method::kFixed; }

  bool IsPerChannel() const { return per_channel || min.size() > 1; }
  bool IsSymmetric() const { return symmetric || format != Format::kInt; }
  bool NeedsHistogram() const {
    using enum Method;
    if (HasBlocks()) return method == kPercentile;
    return method != kDefault && method != kSigma && method != kMinMax && method != kFixed;
  }

  absl::Status Validate() const;

  // Checks that the recipe fits a tensor of `channel_count` channels, which is 0 if not yet known.
  absl::Status CheckChannels(int64_t channel_count) const;

  // A short description, such as "sigma k=3, 8 bits, symmetric".
  std::string ToString() const;

  // A short description that puts the format first and leaves out the method if it is minmax, such
  // as "nvfp4, torchao, mse".
  std::string ToLabel() const;

  bool operator==(const Recipe&) const = default;
};

// The range that a recipe gives. Each array has one entry, or one for each channel.
struct Range {
  std::vector<float> min;
  std::vector<float> max;
  std::vector<float> scale;
  std::vector<int32_t> zero_point;
  bool per_channel = false;

  bool operator==(const Range&) const = default;
};

}  // namespace calibrant
