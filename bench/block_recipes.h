// The block recipes that the benchmarks time. blocks.py has the same ones.
#pragma once

#include <vector>

#include "kernels/ranges/recipe.h"

namespace calibrant {

inline std::vector<Recipe> TimedBlockRecipes() {
  return {{.format = Format::kMxFp4},
          {.format = Format::kMxFp6E2M3},
          {.format = Format::kMxFp6E3M2},
          {.format = Format::kMxFp8E4M3},
          {.format = Format::kMxFp8E5M2},
          {.format = Format::kNvfp4},
          {.bits = 4, .symmetric = true, .group_size = 128},
          {.bits = 4, .group_size = 32},
          {.symmetric = true, .per_token = true},
          {.format = Format::kFp8E4M3, .per_token = true},
          {.format = Format::kFp8E4M3, .block = BlockShape{128, 128}}};
}

}  // namespace calibrant
