#include "kernels/ranges/recipe.h"

#include <cmath>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

absl::Status ValidateFixedRange(const Recipe& recipe) {
  if (recipe.min.empty() || recipe.min.size() != recipe.max.size()) {
    return InvalidArgument("method fixed needs min and max, as many of each; got {} and {}",
                           recipe.min.size(), recipe.max.size());
  }
  for (size_t i = 0; i < recipe.min.size(); ++i) {
    const float min = recipe.min[i];
    const float max = recipe.max[i];
    if (!std::isfinite(min) || !std::isfinite(max) || !(min < max || (min == 0 && max == 0))) {
      return InvalidArgument("a fixed range needs finite min < max, or both zero; got [{}, {}]",
                             min, max);
    }
  }
  return absl::OkStatus();
}

// The fields that say which values share a scale. A recipe may have one.
std::vector<std::string> ScaleSharingFields(const Recipe& recipe) {
  std::vector<std::string> fields;
  if (recipe.format >= Format::kMxFp4)
    fields.push_back(fmt::format("format {}", NameOf(recipe.format)));
  if (recipe.group_size) fields.emplace_back("group_size");
  if (recipe.block) fields.emplace_back("block");
  if (recipe.per_token) fields.emplace_back("per_token");
  if (recipe.IsPerChannel()) fields.emplace_back("per_channel");
  return fields;
}

bool HasConvention(const Recipe& recipe) {
  const Format format = recipe.format;
  switch (recipe.convention) {
    case Convention::kTensorFlow: return true;
    case Convention::kPyTorch:
    case Convention::kOnnx: return !recipe.HasBlocks();
    case Convention::kTorchao: return recipe.IsMx() || format == Format::kNvfp4;
    case Convention::kModelOpt: return format == Format::kNvfp4;
    case Convention::kCompressedTensors: break;
  }
  if (format == Format::kFp8E5M2) return recipe.HasBlocks();
  return format != Format::kMxFp6E3M2 && format != Format::kMxFp8E5M2;
}

// `what` names the field that gives the recipe its blocks.
absl::Status ValidateBlocks(const Recipe& recipe, std::string_view what) {
  if (recipe.group_size && *recipe.group_size < 1)
    return InvalidArgument("group_size must be above 0, got {}", *recipe.group_size);
  if (recipe.block && (recipe.block->rows < 1 || recipe.block->columns < 1)) {
    return InvalidArgument("block needs two sizes above 0, got ({}, {})", recipe.block->rows,
                           recipe.block->columns);
  }
  if (recipe.bits > 8) return InvalidArgument("{} needs bits of 2 to 8, got {}", what, recipe.bits);
  if (recipe.narrow_range) return InvalidArgument("narrow_range does not go with {}", what);
  if (recipe.decimals) return InvalidArgument("decimals does not go with {}", what);
  const Method method = recipe.ChosenMethod();
  const bool finds_range =
      method == Method::kSigma || method == Method::kPercentile || method == Method::kFixed;
  if (method == Method::kMinMax || method == Method::kMse || (finds_range && recipe.HasRange()))
    return absl::OkStatus();
  return InvalidArgument("method {} does not go with {}, whose blocks are scaled by minmax or mse",
                         NameOf(method), what);
}

absl::Status ValidateScales(const Recipe& recipe) {
  const std::vector<std::string> sharing = ScaleSharingFields(recipe);
  if (sharing.size() > 1) {
    return InvalidArgument("{} and {} clash: each says which values share a scale", sharing[0],
                           sharing[1]);
  }
  const std::string format = fmt::format("format {}", NameOf(recipe.format));
  if (!HasConvention(recipe)) {
    return InvalidArgument("convention {} does not have {}", NameOf(recipe.convention),
                           recipe.convention <= Convention::kOnnx ? sharing[0] : format);
  }
  if (recipe.scale_rule && !recipe.IsMx())
    return InvalidArgument("scale_rule is for the MX formats, not {}", format);
  const bool is_compressed = recipe.convention == Convention::kCompressedTensors;
  if (recipe.scale_rule && is_compressed) {
    return InvalidArgument(
        "scale_rule does not go with convention compressed-tensors, which has a rule of its own");
  }
  if (recipe.HasBlocks()) return ValidateBlocks(recipe, sharing[0]);
  if (!is_compressed || recipe.bits <= 8) return absl::OkStatus();
  return InvalidArgument("convention compressed-tensors needs bits of 2 to 8, got {}", recipe.bits);
}

std::string MethodText(const Recipe& recipe) {
  const Method method = recipe.ChosenMethod();
  if (method == Method::kSigma) return fmt::format("sigma k={}", recipe.k);
  if (method == Method::kPercentile) return fmt::format("percentile {}", recipe.percentile);
  return std::string(NameOf(method));
}

std::string LevelsText(const Recipe& recipe) {
  const bool is_integer = recipe.format == Format::kInt;
  std::string text =
      is_integer ? fmt::format("{} bits", recipe.bits) : std::string(NameOf(recipe.format));
  const Recipe usual = {.format = recipe.format, .per_token = recipe.HasBlocks()};
  if ((is_integer || recipe.convention > Convention::kOnnx) &&
      recipe.ChosenConvention() != usual.ChosenConvention()) {
    text += fmt::format(", {}", NameOf(recipe.convention));
  }
  if (recipe.scale_rule) text += fmt::format(", {}", NameOf(*recipe.scale_rule));
  if (recipe.narrow_range) text += ", narrow";
  if (recipe.symmetric) text += ", symmetric";
  if (recipe.IsPerChannel()) text += ", per channel";
  if (recipe.group_size) text += fmt::format(", groups of {}", *recipe.group_size);
  if (recipe.block)
    text += fmt::format(", blocks of {}x{}", recipe.block->rows, recipe.block->columns);
  if (recipe.per_token) text += ", per token";
  if (recipe.decimals) text += fmt::format(", {} decimals", *recipe.decimals);
  return text;
}

}  // namespace

Method Recipe::ChosenMethod() const {
  if (method != Method::kDefault) return method;
  return format == Format::kInt && ChosenConvention() <= Convention::kOnnx ? Method::kSigma
                                                                           : Method::kMinMax;
}

Convention Recipe::ChosenConvention() const {
  if (convention != Convention::kTensorFlow || !HasBlocks()) return convention;
  return IsMx() ? Convention::kTorchao : Convention::kCompressedTensors;
}

Recipe Recipe::Canonical() const {
  Recipe recipe = *this;
  recipe.method = ChosenMethod();
  recipe.convention = ChosenConvention();
  recipe.symmetric = symmetric && format == Format::kInt;
  if (recipe.method != Method::kSigma) recipe.k = Recipe().k;
  if (recipe.method != Method::kPercentile) recipe.percentile = Recipe().percentile;
  if (scale_rule == ScaleRule::kFloor) recipe.scale_rule.reset();
  return recipe;
}

absl::Status Recipe::Validate() const {
  if (bits < 2 || bits > 16) return InvalidArgument("bits must be 2 to 16, got {}", bits);
  if (!std::isfinite(k) || k <= 0) return InvalidArgument("k must be above 0, got {}", k);
  if (!(percentile > 0 && percentile <= 100)) {
    return InvalidArgument("percentile must be above 0 and at most 100, got {}", percentile);
  }
  if (format != Format::kInt && (bits != 8 || narrow_range)) {
    return InvalidArgument("bits and narrow_range are for format int, not {}", NameOf(format));
  }
  RETURN_IF_ERROR(ValidateScales(*this));
  if (narrow_range && convention != Convention::kTensorFlow &&
      !(convention == Convention::kPyTorch && symmetric)) {
    return InvalidArgument("narrow_range needs convention tensorflow, or pytorch with symmetric");
  }
  if (decimals && (*decimals < 0 || *decimals > 15)) {
    return InvalidArgument("decimals must be 0 to 15, got {}", *decimals);
  }
  if (method == Method::kFixed) return ValidateFixedRange(*this);
  if (!min.empty() || !max.empty()) {
    return InvalidArgument("min and max need method fixed, not {}", NameOf(ChosenMethod()));
  }
  return absl::OkStatus();
}

absl::Status Recipe::CheckChannels(int64_t channel_count) const {
  if (channel_count == 0 || min.size() <= 1 || std::ssize(min) == channel_count)
    return absl::OkStatus();
  return InvalidArgument("the recipe has {} fixed ranges for {} channels", min.size(),
                         channel_count);
}

std::string Recipe::ToString() const {
  return fmt::format("{}, {}", MethodText(*this), LevelsText(*this));
}

std::string Recipe::ToLabel() const {
  if (ChosenMethod() == Method::kMinMax) return LevelsText(*this);
  return fmt::format("{}, {}", LevelsText(*this), MethodText(*this));
}

}  // namespace calibrant
