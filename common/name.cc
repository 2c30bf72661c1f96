#include "common/name.h"

#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <clocale>
#include <numeric>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

// The bytes in the first character of `text`, or 0 if that is a control
// character or is not UTF-8.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3FU);
  }
  constexpr uint32_t kLeast[] = {0xA0, 0x800, 0x10000};  // 0x80 to 0x9F are controls.
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeast[length - 2] && code <= 0x10FFFF && !surrogate ? length : 0;
}

// Levenshtein's distance, or more than `limit` as soon as that is certain.
size_t EditDistance(std::string_view a, std::string_view b, size_t limit) {
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) > limit) return limit + 1;
  const auto shared = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(shared);
  b.remove_prefix(shared);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (c != b[j - 1] ? 1 : 0);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
    if (std::ranges::min(row) > limit) return limit + 1;
  }
  return row.back();
}

}  // namespace

absl::Status ValidateText(std::string_view text) {
  if (text.size() > kMaxNameBytes) {
    return InvalidArgument("the name has {} bytes; at most {} are allowed", text.size(),
                           kMaxNameBytes);
  }
  for (size_t i = 0; i < text.size();) {
    const size_t length = PrintableLength(text.substr(i));
    if (length == 0) {
      return InvalidArgument("the name has a control character or invalid UTF-8 at byte {}", i);
    }
    i += length;
  }
  return absl::OkStatus();
}

absl::Status ValidateName(std::string_view name) {
  RETURN_IF_ERROR(ValidateText(name));
  if (name.empty()) return InvalidArgument("the name is empty");
  if (KeyOf(name).empty() || KeyOf(name).ends_with('/')) {
    return InvalidArgument("the name has nothing after its scope");
  }
  return absl::OkStatus();
}

std::string_view KeyOf(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  return name;
}

std::string NameOfKey(std::string_view key) {
  return fmt::format("{}{}", key, KeyOf(key) == key ? "" : ":0");
}

std::string_view ScopePrefixOf(std::string_view name) {
  return name.substr(0, name.rfind('/') + 1);
}

absl::Status ValidateTag(std::string_view tag) {
  return tag.empty() ? InvalidArgument("the tag is empty") : ValidateText(tag);
}

absl::StatusOr<std::string> PrefixOf(std::string_view scope) {
  RETURN_IF_ERROR(Annotate(ValidateText(scope), "scope " + Printable(scope)));
  return JoinName(scope, "");
}

std::string JoinName(std::string_view scope, std::string_view name) {
  return fmt::format("{}{}{}", scope, scope.empty() || scope.ends_with('/') ? "" : "/", name);
}

bool Matches(std::string_view name, std::string_view pattern) {
  if (pattern.empty() || KeyOf(name) == KeyOf(pattern)) return true;
  // So that a `?` stands for one character, whatever the program's locale.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  const bool fits = fnmatch(std::string(KeyOf(pattern)).c_str(), std::string(KeyOf(name)).c_str(),
                            FNM_NOESCAPE) == 0;
  uselocale(previous);
  return fits;
}

std::string Printable(std::string_view text, size_t max_bytes) {
  std::string out;
  while (!text.empty() && out.size() < max_bytes) {
    const size_t length = PrintableLength(text);
    if (length > 0) {
      out += text.substr(0, length);
    } else {
      out += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return text.empty() ? out : out + "...";
}

std::string TensorLabel(std::string_view name) {
  return name.empty() ? "tensor without a name" : "tensor " + Printable(name);
}

std::vector<std::string> NearestNames(std::string_view name,
                                      std::span<const std::string> candidates) {
  const size_t limit = std::clamp<size_t>(name.size() / 4, 1, 4);
  const std::string suffix = fmt::format("/{}", name);
  std::vector<std::pair<size_t, std::string_view>> near;
  for (const std::string& candidate : candidates) {
    // A forgotten scope is the likeliest slip of all.
    const size_t distance = candidate.ends_with(suffix) ? 0 : EditDistance(name, candidate, limit);
    if (distance <= limit) near.emplace_back(distance, candidate);
  }
  std::ranges::sort(near);
  std::vector<std::string> names;
  for (size_t i = 0; i < near.size() && i < 3; ++i) names.emplace_back(near[i].second);
  return names;
}

}  // namespace calibrant
