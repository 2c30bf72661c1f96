// How a block recipe applies to one tensor.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/blocks/job.h"
#include "kernels/ranges/recipe.h"
#include "kernels/tensor/shape.h"

namespace calibrant {

// The arithmetic of a valid block recipe on a tensor of a floating-point type. For any other recipe
// it has the levels, and compressed-tensors' way to a scale.
BlockFormat BlockFormatOf(const Recipe& recipe, DType dtype);

// Blocks run along the last axis, and tiles cover the last two. A vector is one row.
class BlockPlan {
 public:
  // Only NVFP4 reads `tensor_peak`, the largest magnitude in the tensor's range.
  BlockPlan(const Recipe& recipe, DType dtype, const Shape& shape, float tensor_peak);

  const BlockFormat& format() const { return matrix_.format; }

  // The tensor's shape, with blocks in the place of values.
  const Shape& scale_shape() const { return scale_shape_; }

  // What the elements, the scales and any zero points take together.
  double bits_per_value() const;

  // The arrays of a BlockJob, for the whole tensor.
  struct Arrays {
    const void* values = nullptr;
    void* out = nullptr;
    uint8_t* clipped = nullptr;
    BlockScale* scales = nullptr;
  };

  // Cuts the work into jobs, in order. A job has at most `max_values`, unless one row of blocks has
  // more. `first` is the position of its first value. An error ends the work.
  using JobVisitor = std::function<absl::Status(const BlockJob& job, int64_t first)>;
  absl::Status ForEachJob(const Arrays& arrays, int64_t max_values, const JobVisitor& visit) const;

 private:
  BlockJob matrix_;  // The tensor is so many of these, one after another.
  int64_t matrix_count_ = 1;
  Shape scale_shape_;
};

}  // namespace calibrant
