// What the SDK's calls return, beside Stats.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/stats.h"
#include "kernels/quantize/codes.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

struct Quantized {
  Tensor values;               // In the input's type and shape, row-major.
  Stats stats;                 // `stats.range` is the range used.
  SparseTensor outliers;       // The inputs that were clipped, when asked for.
  std::optional<Codes> codes;  // When asked for.
};

struct Gradients {
  Tensor inputs;           // In the input's type and shape.
  std::vector<float> min;  // Of the range's ends: one each, or one for each channel.
  std::vector<float> max;
  Range range;
};

struct Exported {
  std::string data;
  std::vector<std::string> skipped_names;
  std::vector<std::string> warnings;  // Why the file may not do what was meant.
};

}  // namespace calibrant
