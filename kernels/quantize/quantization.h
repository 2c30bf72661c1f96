// One recipe applied to one whole tensor.
#pragma once

#include <optional>
#include <vector>

#include "kernels/backend.h"
#include "kernels/blocks/plan.h"
#include "kernels/quantize/codes.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {

// The functions take the tensor's values in row-major order, in host memory.
struct Quantization {
  Recipe recipe;                  // It is valid.
  DType dtype = DType::kFloat32;  // A floating-point type.
  Shape shape;
  int axis = 0;                // For a recipe by channel: a valid axis, which may be negative.
  std::optional<Range> range;  // The recipe's, if it has one and the tensor has values.

  // The range of a batch on its own, from its summary. NoData if that has no finite value.
  absl::Status FindRangeIn(const Summary& summary);

  // `out` may be `x`. Unless `clipped` is null, it gets a byte for each value: 1 if it was clipped.
  absl::Status Apply(Backend& backend, const void* x, void* out, uint8_t* clipped = nullptr) const;

  // Turns the upstream `gradient` into that of `x`, which it may overwrite. A grid adds the
  // gradients of its ends to its entry of `ranges`. Blocks have no ends to train.
  absl::Status Backpropagate(Backend& backend, void* x, void* gradient,
                             std::span<RangeGradient> ranges) const;

  // Why the tensor cannot be given as codes, if it cannot. It does not need `range`.
  absl::Status CheckEncodable() const;
  absl::StatusOr<Codes> Encode(Backend& backend, const void* x) const;

  // For a recipe with blocks.
  BlockPlan Blocks() const { return {recipe, dtype, shape, range ? range->max[0] : 0}; }

  // For a recipe without blocks.
  std::vector<Grid> Grids() const;
  Slice SliceOf(const void* x) const;
};

// Checks that the type is one that can be quantized.
absl::Status CheckQuantizable(DType dtype);

}  // namespace calibrant
