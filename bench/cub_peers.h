// What NVIDIA's CUB library does with values in a GPU's memory, for cuda_bench.cc to compare with.
#pragma once

#include <cstddef>
#include <cstdint>

namespace calibrant {

struct CubJob {
  const void* values;
  bool is_bfloat16;  // Or else float32.
  int64_t count;
  void* results;  // Room for 65,536 counts.
  void* scratch;
  size_t scratch_bytes;
};

// These queue their work on the default stream, and return null or CUDA's error.

// The minimum, maximum, sum and sum of squares in one pass, in float32 and with no histogram.
const char* CubMoments(CubJob job);

// A histogram of even bins on [-8, 8], with no moments.
const char* CubHistogram(CubJob job, int bins);

const char* DeviceCopy(void* to, const void* from, size_t bytes);

}  // namespace calibrant
