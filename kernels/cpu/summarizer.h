// Summarizes a slice on one thread.
#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/simd.h"

namespace calibrant {

// As Backend::Summarize, for fewer than 2^32 values.
void SummarizeOnThisThread(const Simd& simd, const Slice& slice, const Filter& filter,
                           Summary& summary);

}  // namespace calibrant
