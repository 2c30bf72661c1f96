// A quantized tensor as a checkpoint holds it.
#pragma once

#include <optional>

#include "kernels/tensor/tensor.h"

namespace calibrant {

// The layout is that of compressed-tensors, which docs/blocks.md describes. FP8 is held as uint8.
struct Codes {
  Tensor elements;
  Tensor scales;
  std::optional<Tensor> zero_points;  // For integers that are not symmetric.
  std::optional<float> global_scale;  // For NVFP4, as the recipe's convention holds it.
};

}  // namespace calibrant
