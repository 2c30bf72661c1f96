// Launching the block formats, on values that are in a GPU's memory.
#pragma once

#include "kernels/blocks/job.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/summary_plan.h"
#include "kernels/ranges/recipe.h"

namespace calibrant::cuda {

// These queue their work on `stream`, and do not wait. All pointers are to the GPU's memory.

// The job has from 1 to kMaxLaunchValues values. Unless `tensor_peak` is null, the kernel takes
// NVFP4's global scale from it, and not from the job.
absl::Status LaunchBlocks(Gpu& gpu, const BlockJob& job, const float* tensor_peak,
                          StreamHandle stream);

// Whether LaunchTrial can measure the recipe. A search for a range needs the host.
bool CanTryOnGpu(const Recipe& recipe);

// Adds what MeasureTrials would find to `sums`. The box is a whole tensor, of 1 to kMaxLaunchValues
// values. `scratch` is overwritten.
absl::Status LaunchTrial(Gpu& gpu, const Box& box, const Recipe& recipe, TrialSums* sums,
                         float* scratch, StreamHandle stream);

}  // namespace calibrant::cuda
