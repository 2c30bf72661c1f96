// Launching fake quantization and its gradient, on values that are in a GPU's memory.
#pragma once

#include "kernels/cuda/gpu.h"
#include "kernels/scalar/quantize.h"
#include "kernels/tensor/slice.h"

namespace calibrant::cuda {

// A grid for each channel of a slice's layout, in the GPU's memory.
struct DeviceGrids {
  Rule rule;
  const Grid* grids;
};

// These queue the passes of Backend on `stream`, and do not wait. The slice has floating-point
// values, from 1 to 2^30 of them. All pointers are to the GPU's memory.
absl::Status LaunchQuantize(Gpu& gpu, const Slice& slice, DeviceGrids grids, void* out,
                            StreamHandle stream);
absl::Status LaunchGradient(Gpu& gpu, const Slice& slice, const void* upstream, DeviceGrids grids,
                            void* out, RangeGradient* ranges, StreamHandle stream);

}  // namespace calibrant::cuda
