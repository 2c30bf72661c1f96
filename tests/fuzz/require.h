// What must hold for every input.
#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace calibrant {

inline void Require(bool condition, std::string_view what) {
  if (condition) return;
  fmt::print(stderr, "does not hold: {}\n", what);
  std::abort();
}

}  // namespace calibrant
