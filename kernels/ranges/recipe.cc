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

}  // namespace

Method Recipe::ChosenMethod() const {
  if (method != Method::kDefault) return method;
  return format == Format::kInt ? Method::kSigma : Method::kMinMax;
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
  std::string text(NameOf(ChosenMethod()));
  if (ChosenMethod() == Method::kSigma) text += fmt::format(" k={}", k);
  if (method == Method::kPercentile) text += fmt::format(" {}", percentile);
  text +=
      format == Format::kInt ? fmt::format(", {} bits", bits) : fmt::format(", {}", NameOf(format));
  if (format == Format::kInt && convention != Convention::kTensorFlow)
    text += fmt::format(", {}", NameOf(convention));
  if (narrow_range) text += ", narrow";
  if (symmetric) text += ", symmetric";
  if (IsPerChannel()) text += ", per channel";
  if (decimals) text += fmt::format(", {} decimals", *decimals);
  return text;
}

}  // namespace calibrant
