#include "kernels/cuda/quantize.h"

#include <algorithm>

#include "kernels/cuda/device/arguments.h"

namespace calibrant::cuda {
namespace {

std::string_view NameOf(Rule rule) {
  constexpr std::string_view kNames[] = {
      "tensorflow", "pytorch", "onnx", "compressed_int", "fp8_e4m3", "fp8_e5m2", "compressed_fp8"};
  return kNames[static_cast<int>(rule)];
}

QuantizeArguments ArgumentsFor(const Slice& slice, DeviceGrids grids, void* out) {
  // To the kernel no run is longer than the slice, so that its positions fit 32 bits.
  const int64_t run_length = std::min(slice.layout.inner, slice.count);
  const int64_t first_run =
      std::min(slice.layout.inner - slice.first % slice.layout.inner, run_length);
  return {.values = {slice.data, slice.dtype},
          .out = out,
          .count = static_cast<uint32_t>(slice.count),
          .grids = grids.grids,
          .channels = Divisor(slice.layout.channels),
          .run_length = Divisor(run_length),
          .first_channel = static_cast<uint32_t>(slice.layout.ChannelAt(slice.first)),
          .first_in_run = static_cast<uint32_t>(run_length - first_run)};
}

bool IsAligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0; }

}  // namespace

absl::Status LaunchQuantize(Gpu& gpu, const Slice& slice, DeviceGrids grids, void* out,
                            StreamHandle stream) {
  ASSIGN_OR_RETURN(
      const Kernel kernel,
      gpu.FindKernel(fmt::format("quantize_{}_{}", NameOf(grids.rule), NameOf(slice.dtype))));
  QuantizeArguments arguments = ArgumentsFor(slice, grids, out);
  if (IsAligned(slice.data) && IsAligned(out))
    arguments.tiles =
        slice.layout.RunAt(slice.first, slice.count) * SizeOf(slice.dtype) / kTileBytes;
  return gpu.Launch(kernel, kernel.AtOnce(CeilDiv(slice.bytes(), kTileBytes)), stream, arguments);
}

absl::Status LaunchGradient(Gpu& gpu, const Slice& slice, const void* upstream, DeviceGrids grids,
                            void* out, RangeGradient* ranges, StreamHandle stream) {
  ASSIGN_OR_RETURN(const Kernel kernel,
                   gpu.FindKernel(fmt::format("gradient_{}", NameOf(grids.rule))));
  QuantizeArguments arguments = ArgumentsFor(slice, grids, out);
  arguments.upstream = upstream;
  arguments.ranges = ranges;
  return gpu.Launch(kernel, kernel.AtOnce(CeilDiv(slice.bytes(), kTileBytes)), stream, arguments);
}

}  // namespace calibrant::cuda
