// From a strided tensor to the kernel that summarizes it fastest, and that kernel's arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/device/arguments.h"
#include "kernels/tensor/tensor.h"

namespace calibrant::cuda {

// Values in a GPU's memory, and which of them count. It may be a box cut out of a larger tensor.
struct Box {
  TensorView values;          // Aligned for one element.
  std::optional<int> axis;    // The channel axis, from 0.
  int64_t first_channel = 0;  // The channel of the first position on that axis.
  // At most kMaxMasks, in the same GPU's memory. Each has the shape of the values, with a stride
  // of 0 on the axes that it does not cover.
  std::vector<TensorView> masks;
  ValidRange valid_range;

  // The part from `start` up to `end` on an axis.
  Box Cut(int along, int64_t start, int64_t end) const;
};

Mask MaskOf(const TensorView& view);

// Of one channel, in which each value is a run, in row-major order.
Geometry RowMajorGeometry(Box box);

// A launch, before it is fitted to a GPU and an accumulator.
struct SummaryPlan {
  std::string kernel;
  SummarizeArguments arguments;  // Without the tasks, the slots and the tables.
  int64_t lanes = 1;             // What the tasks share out: channels, or groups of columns.
  int64_t span = 1;              // How many of those a block takes at once.

  // Shares the work among about `blocks` blocks, with no more than `max_parts` to a channel.
  void Share(int64_t blocks, int64_t max_parts);
};

// The box must have from 1 to kMaxLaunchValues values.
SummaryPlan PlanSummary(const Box& box, bool table_per_channel);

}  // namespace calibrant::cuda
