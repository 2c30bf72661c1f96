#include "kernels/ranges/recipe.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr std::pair<Method, std::string_view> kMethods[] = {
    {Method::kSigma, "sigma"}, {Method::kMinMax, "minmax"}, {Method::kFixed, "fixed"}};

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

std::string_view NameOf(Method method) {
  for (const auto& [known, name] : kMethods) {
    if (known == method) return name;
  }
  return "unknown";
}

absl::StatusOr<Method> ParseMethod(std::string_view name) {
  std::vector<std::string_view> names;
  for (const auto& [method, known] : kMethods) {
    if (known == name) return method;
    names.push_back(known);
  }
  return InvalidArgument("method '{}' is not one of {}", name, fmt::join(names, ", "));
}

absl::Status Recipe::Validate() const {
  if (bits < 2 || bits > 16) return InvalidArgument("bits must be 2 to 16, got {}", bits);
  if (!std::isfinite(k) || k <= 0) return InvalidArgument("k must be above 0, got {}", k);
  if (decimals && (*decimals < 0 || *decimals > 15)) {
    return InvalidArgument("decimals must be 0 to 15, got {}", *decimals);
  }
  if (method == Method::kFixed) return ValidateFixedRange(*this);
  if (!min.empty() || !max.empty()) {
    return InvalidArgument("min and max need method fixed, not {}", NameOf(method));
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
  std::string text(NameOf(method));
  if (method == Method::kSigma) text += fmt::format(" k={}", k);
  text += fmt::format(", {} bits", bits);
  if (narrow_range) text += ", narrow";
  if (symmetric) text += ", symmetric";
  if (IsPerChannel()) text += ", per channel";
  if (decimals) text += fmt::format(", {} decimals", *decimals);
  return text;
}

}  // namespace calibrant
