#include "common/trace.h"

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr size_t kMaxLabels = 16;
constexpr size_t kMaxLabelBytes = 256;

}  // namespace

absl::Status ValidateLabels(const Labels& labels) {
  if (labels.size() > kMaxLabels)
    return InvalidArgument("a client may have {} labels, got {}", kMaxLabels, labels.size());
  for (const auto& [key, value] : labels) {
    for (const std::string& text : {key, value}) {
      if (text.size() <= kMaxLabelBytes && Printable(text) == text) continue;
      return InvalidArgument(
          "label {}: it needs UTF-8 of up to {} bytes, without control characters",
          Printable(key, 64), kMaxLabelBytes);
    }
  }
  return absl::OkStatus();
}

std::string ToString(const Labels& labels) {
  std::string text;
  for (const auto& [key, value] : labels)
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", Printable(key), Printable(value));
  return text;
}

}  // namespace calibrant
