// The results of the SDK's calls. Stats is in common/stats.h.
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
  SparseTensor outliers;       // The inputs that were clipped, if QuantizeOptions::outliers is set.
  std::optional<Codes> codes;  // The packed codes and scales, if QuantizeOptions::codes is set.
};

struct Gradients {
  Tensor inputs;  // The gradient of the input, in its type and shape.
  // The gradients of the range's ends. Each has one entry, or one for each channel.
  std::vector<float> min;
  std::vector<float> max;
  Range range;  // The range that was used.
};

struct Exported {
  std::string data;                        // The contents of the file.
  std::vector<std::string> skipped_names;  // The tensors that ExportOptions::skip_missing left out.
  std::vector<std::string> warnings;       // Reasons why the file may not work as intended.
};

}  // namespace calibrant
