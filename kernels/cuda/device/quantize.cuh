// Fake quantization and its gradient. The rule is a template argument, so the switches in
// scalar/quantize.h are decided by the compiler.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/device/values.cuh"
#include "kernels/scalar/quantize.h"

namespace calibrant::cuda {

template <Rule kRule>
__device__ Grid GridOf(const QuantizeArguments& args, uint32_t channel) {
  Grid grid = args.grids[channel];
  grid.rule = kRule;
  return grid;
}

// A GPU's division works out the reciprocal every time, and has a slow path for a zero dividend.
// This one refines a product with the rounded reciprocal twice. The first step leaves one of the
// quotient's two neighbours, and by Markstein's theorem the second then rounds correctly.
struct DivisionByScale {
  float reciprocal;

  // Whether no step can overflow, or underflow for a quotient large enough to matter.
  __device__ static bool Suits(float scale) { return scale > 0x1p-60F && scale < 0x1p60F; }

  __device__ float operator()(float distance, float scale) const {
    float quotient = distance * reciprocal;
    for (int i = 0; i < 2; ++i)
      quotient = fmaf(fmaf(-quotient, scale, distance), reciprocal, quotient);
    return quotient;
  }
};

// No grid reaches past bfloat16's range, so the results can be narrowed two at a time.
template <typename T>
__device__ void QuantizeTiles(const QuantizeArguments& args, const Grid& grid) {
  using V = Vector<T>;
  constexpr uint32_t kTileVectors = kTileBytes / kVectorBytes;
  constexpr int kLoads = kTileVectors / kBlockThreads;
  const DivisionByScale divide = {1 / grid.scale};
  const auto quantize = [&](float x) { return FakeQuantizeValue(x, grid, divide); };
  for (uint32_t tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
    const uint32_t first = tile * kTileVectors + threadIdx.x;
    const Vectors<V, kLoads> in(static_cast<const V*>(args.values.data) + first, kBlockThreads);
    V* out = static_cast<V*>(args.out) + first;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const V& x = in.each[i];
      V y;
#pragma unroll
      for (int j = 0; j < V::kSize / 2; ++j)
        y.SetTwo(j, quantize(x[2 * j]), quantize(x[2 * j + 1]));
      out[i * kBlockThreads] = y;
    }
  }
}

template <Rule kRule, typename T>
__device__ void Quantize(const QuantizeArguments& args) {
  uint32_t done = 0;
  if constexpr (!std::is_same_v<T, double>) {
    const Grid grid = GridOf<kRule>(args, args.first_channel);
    if (DivisionByScale::Suits(grid.scale)) {
      QuantizeTiles<T>(args, grid);
      done = args.tiles * (kTileBytes / sizeof(T));
    }
  }
#pragma unroll 1
  for (uint32_t i = done + blockIdx.x * kBlockThreads + threadIdx.x; i < args.count;
       i += gridDim.x * kBlockThreads) {
    const Grid grid = GridOf<kRule>(args, args.ChannelOf(i));
    static_cast<T*>(args.out)[i] = Narrow<T>(FakeQuantizeValue(Load<T>(args.values, i), grid));
  }
}

// A thread sums the ends' gradients for as long as its channel stays the same.
template <Rule kRule>
__device__ void Gradient(const QuantizeArguments& args) {
  uint32_t channel = 0;
  RangeGradient range;
  const auto hand_over = [&] {
    if (range.min != 0) atomicAdd(&args.ranges[channel].min, range.min);
    if (range.max != 0) atomicAdd(&args.ranges[channel].max, range.max);
    range = {};
  };
  VisitFloatType(args.values.dtype, [&]<typename T>(T) {
    for (uint32_t i = blockIdx.x * kBlockThreads + threadIdx.x; i < args.count;
         i += gridDim.x * kBlockThreads) {
      if (args.ChannelOf(i) != channel) hand_over();
      channel = args.ChannelOf(i);
      const float upstream = Load<T>({args.upstream}, i);
      static_cast<T*>(args.out)[i] = Narrow<T>(
          Backpropagate(Load<T>(args.values, i), upstream, GridOf<kRule>(args, channel), range));
    }
  });
  hand_over();
}

}  // namespace calibrant::cuda
