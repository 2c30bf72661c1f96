// Block formats on one thread.
#pragma once

#include "kernels/blocks/job.h"
#include "kernels/cpu/simd.h"

namespace calibrant {

// With `bypass_cache`, other threads see the output only after hwy::FlushStream.
void QuantizeBlocksOnThisThread(const Simd& simd, BlockJob job, bool bypass_cache);

}  // namespace calibrant
