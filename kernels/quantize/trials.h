// Measuring a tensor's trials on a batch in host memory, on the calling thread.
#pragma once

#include <functional>
#include <span>

#include "kernels/backend.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {

// A whole batch in row-major order, of any type.
struct TriedBatch {
  DType dtype;
  const void* values;
  Shape shape;
  int axis;  // Its channel axis, if some trial is by channel.
  Filter filter;
  std::function<absl::Status()> before_each_part;  // May be null. Its error ends the work.
};

// Sets the trials of `summary`, which is the batch's own. Each trial quantizes the batch as if it
// were the tensor's only one, so the sums do not depend on who measures it, or when. Types that are
// not floating-point are tried as float32.
absl::Status MeasureTrials(std::span<const Recipe> trials, const TriedBatch& batch,
                           Summary& summary);

// The most memory that it takes. A part is a whole row of blocks, which may be all the batch.
inline int64_t TrialWorkingBytes(DType dtype, const Shape& shape) {
  const int64_t copies = IsFloat(dtype) ? SizeOf(dtype) : 2 * SizeOf(DType::kFloat32);
  return (copies + 1) * ElementCount(shape);
}

}  // namespace calibrant
