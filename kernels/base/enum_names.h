// Enumerators by the names that users write.
#pragma once

#include <string_view>
#include <utility>

namespace calibrant {

// Specialize it with `static constexpr std::pair<Enum, std::string_view> kAll[]`.
template <typename Enum>
struct EnumNames;

template <typename Enum>
requires requires { EnumNames<Enum>::kAll; }
constexpr std::string_view NameOf(Enum value) {
  for (const auto& [known, name] : EnumNames<Enum>::kAll) {
    if (known == value) return name;
  }
  return "unknown";
}

}  // namespace calibrant
