// Fake quantization and its gradient.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/arguments.h"
#include "kernels/cuda/device/walk.cuh"
#include "kernels/scalar/quantize.h"

namespace calibrant::cuda {

template <typename T>
static __global__ void QuantizeKernel(QuantizeArguments args) {
  ForEachTile(args.tiling, [&](int64_t /*index*/, const Tile& tile) {
    const Grid grid = args.grids[tile.channel];
    ForEachValue<T>(args.values, tile, [&](int64_t i, float x) {
      static_cast<T*>(args.out)[i] = Narrow<T>(FakeQuantizeValue(x, grid));
    });
  });
}

template <typename T>
static __global__ void GradientKernel(GradientArguments args) {
  ForEachTile(args.tiling, [&](int64_t index, const Tile& tile) {
    const Grid grid = args.grids[tile.channel];
    RangeGradient range;
    ForEachValue<T>(args.values, tile, [&](int64_t i, float x) {
      const float upstream = Widen(static_cast<const T*>(args.upstream)[i]);
      static_cast<T*>(args.out)[i] = Narrow<T>(Backpropagate(x, upstream, grid, range));
    });
    range = {SumOverTile(args.tiling, range.min), SumOverTile(args.tiling, range.max)};
    if (LeadsTile(args.tiling)) args.tiles[index] = range;
  });
}

static inline auto KernelFor(const QuantizeArguments& args) {
  return VisitFloatType(args.dtype, []<typename T>(T) { return &QuantizeKernel<T>; });
}

static inline auto KernelFor(const GradientArguments& args) {
  return VisitFloatType(args.dtype, []<typename T>(T) { return &GradientKernel<T>; });
}

}  // namespace calibrant::cuda
