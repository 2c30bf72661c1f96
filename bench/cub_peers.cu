#include <cuda_bf16.h>
#include <thrust/iterator/transform_iterator.h>

#include <cfloat>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_reduce.cuh>

#include "bench/cub_peers.h"

namespace calibrant {
namespace {

struct FourSums {
  float min, max, sum, squares;
};

struct Merge {
  __device__ FourSums operator()(const FourSums& a, const FourSums& b) const {
    return {fminf(a.min, b.min), fmaxf(a.max, b.max), a.sum + b.sum, a.squares + b.squares};
  }
};

// CUB reads one element for each step of a transformed input, so an element is 16 bytes of values.
template <typename T>
struct alignas(16) Packet {
  T values[16 / sizeof(T)];
};

struct SumsOf {
  template <typename T>
  __device__ FourSums operator()(Packet<T> packet) const {
    FourSums sums = {FLT_MAX, -FLT_MAX, 0, 0};
    for (const float x : packet.values)
      sums = {fminf(sums.min, x), fmaxf(sums.max, x), sums.sum + x, fmaf(x, x, sums.squares)};
    return sums;
  }
};

struct ToFloat {
  __host__ __device__ float operator()(__nv_bfloat16 x) const { return x; }
};

const char* TextOf(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

template <typename T>
const char* Moments(CubJob job) {
  return TextOf(cub::DeviceReduce::TransformReduce(
      job.scratch, job.scratch_bytes, static_cast<const Packet<T>*>(job.values),
      static_cast<FourSums*>(job.results), static_cast<int>(job.count * sizeof(T) / 16), Merge(),
      SumsOf(), FourSums{FLT_MAX, -FLT_MAX, 0, 0}));
}

template <typename Samples>
const char* Histogram(CubJob job, Samples samples, int bins) {
  return TextOf(cub::DeviceHistogram::HistogramEven(job.scratch, job.scratch_bytes, samples,
                                                    static_cast<unsigned*>(job.results), bins + 1,
                                                    -8.0F, 8.0F, static_cast<int>(job.count)));
}

}  // namespace

const char* CubMoments(CubJob job) {
  return job.is_bfloat16 ? Moments<__nv_bfloat16>(job) : Moments<float>(job);
}

const char* CubHistogram(CubJob job, int bins) {
  if (!job.is_bfloat16) return Histogram(job, static_cast<const float*>(job.values), bins);
  const auto* values = static_cast<const __nv_bfloat16*>(job.values);
  return Histogram(job, thrust::make_transform_iterator(values, ToFloat()), bins);
}

const char* DeviceCopy(void* to, const void* from, size_t bytes) {
  return TextOf(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice));
}

}  // namespace calibrant
