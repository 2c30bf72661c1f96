#include "kernels/summary/window_spec.h"

#include <charconv>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

template <typename T>
bool ParseAfter(std::string_view prefix, std::string_view text, T& value) {
  if (!text.starts_with(prefix)) return false;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + prefix.size(), end, value);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

absl::StatusOr<WindowSpec> WindowSpec::Parse(std::string_view text) {
  WindowSpec spec;
  if (ParseAfter("last:", text, spec.steps)) {
    spec.kind = Kind::kLast;
  } else if (ParseAfter("decay:", text, spec.decay)) {
    spec.kind = Kind::kDecay;
  } else if (text != "all") {
    return InvalidArgument("window '{}' is none of all, last:N and decay:D", text);
  }
  RETURN_IF_ERROR(spec.Validate());
  return spec;
}

std::string WindowSpec::ToString() const {
  if (kind == Kind::kLast) return fmt::format("last:{}", steps);
  if (kind == Kind::kDecay) return fmt::format("decay:{}", decay);
  return "all";
}

absl::Status WindowSpec::Validate() const {
  if (kind == Kind::kLast && (steps < 1 || steps > kMaxSteps)) {
    return InvalidArgument("window {} must hold 1 to {} steps", ToString(), kMaxSteps);
  }
  if (kind == Kind::kDecay && !(decay > 0 && decay < 1)) {
    return InvalidArgument("window {} needs a decay above 0 and below 1", ToString());
  }
  return absl::OkStatus();
}

}  // namespace calibrant
