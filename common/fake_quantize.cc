#include "common/fake_quantize.h"

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "common/accumulator.h"
#include "kernels/base/default_arithmetic.h"
#include "kernels/base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/blocks.h"
#include "kernels/cuda/quantize.h"
#include "kernels/quantize/quantization.h"
#include "kernels/self_check.h"

namespace calibrant {
namespace {

// Checks the arguments. The result has no range yet.
absl::StatusOr<Quantization> QuantizationFor(const TensorView& tensor, const Recipe& recipe,
                                             const FakeQuantizeOptions& options) {
  RETURN_IF_ERROR(recipe.Validate());
  RETURN_IF_ERROR(tensor.Validate());
  RETURN_IF_ERROR(CheckQuantizable(tensor.dtype));
  Quantization quantization = {recipe, tensor.dtype, tensor.shape};
  if (recipe.IsPerChannel() && !options.axis)
    return InvalidArgument("a per_channel recipe needs a channel axis");
  if (options.axis) {
    ASSIGN_OR_RETURN(quantization.axis, ResolveAxis(*options.axis, tensor.shape));
  }
  if (options.codes) RETURN_IF_ERROR(quantization.CheckEncodable());
  return quantization;
}

// Gathers no more than the recipe needs.
Settings SettingsToServe(const Quantization& quantization) {
  const Recipe& recipe = quantization.recipe;
  return {.axis = recipe.IsPerChannel() ? std::optional(quantization.axis) : std::nullopt,
          .histogram = !recipe.NeedsHistogram() ? HistogramMode::kNone
                       : recipe.IsPerChannel()  ? HistogramMode::kChannel
                                                : HistogramMode::kTensor};
}

absl::Status FindRangeOnGpu(const CudaTensor& tensor, Quantization& quantization) {
  Accumulator accumulator(SettingsToServe(quantization));
  if (quantization.recipe.NeedsStatistics()) {
    RETURN_IF_ERROR(accumulator.Add(CudaBatchView{{tensor.view}, {{tensor}}}));
    RETURN_IF_ERROR(accumulator.Collect());
  }
  return quantization.FindRangeIn(accumulator.summary());
}

absl::Status LaunchOnGrids(cuda::Gpu& gpu, const CudaTensor& tensor,
                           const Quantization& quantization, void* out) {
  const std::vector<Grid> grids = quantization.Grids();
  const auto bytes = static_cast<int64_t>(grids.size() * sizeof(Grid));
  const auto staged = std::make_shared<std::pair<cuda::Buffer, cuda::Buffer>>();
  ASSIGN_OR_RETURN(staged->first, gpu.memory().Allocate(cuda::MemoryKind::kPinned, bytes));
  ASSIGN_OR_RETURN(staged->second, gpu.memory().Allocate(cuda::MemoryKind::kDevice, bytes));
  std::memcpy(staged->first->data, grids.data(), bytes);
  absl::Status status =
      gpu.context().Call(&cuda::Driver::cuMemcpyHtoDAsync_v2, staged->second->data,
                         staged->first->data, bytes, tensor.stream);
  const Slice whole = quantization.SliceOf(tensor.view.data);
  for (int64_t i = 0; i < whole.count && status.ok(); i += cuda::kMaxLaunchValues) {
    const Slice part = whole.Sub(i, cuda::kMaxLaunchValues);
    status = cuda::LaunchQuantize(gpu, part, {grids[0].rule, staged->second->As<Grid>()},
                                  part.Within(whole, out), tensor.stream);
  }
  gpu.KeepUntilDone(tensor.stream, staged);
  return status;
}

absl::Status LaunchOnBlocks(cuda::Gpu& gpu, const CudaTensor& tensor,
                            const Quantization& quantization, const FakeQuantizeArrays& arrays) {
  const auto launch = [&](const BlockJob& job, int64_t /*first*/) {
    if (job.count() > cuda::kMaxLaunchValues)
      return Unavailable("a row of blocks has over 2^30 values");
    return cuda::LaunchBlocks(gpu, job, arrays.tensor_peak, tensor.stream);
  };
  return quantization.Blocks().ForEachJob({tensor.view.data, arrays.values, arrays.clipped},
                                          cuda::kMaxLaunchValues, launch);
}

}  // namespace

absl::StatusOr<FakeQuantized> FakeQuantize(const TensorView& tensor, const Recipe& recipe,
                                           const FakeQuantizeOptions& options) {
  RETURN_IF_ERROR(tensor.Validate());
  Tensor values = Tensor::Zeros(tensor.dtype, tensor.shape);
  ASSIGN_OR_RETURN(FakeQuantized result,
                   FakeQuantizeInto(tensor, recipe, {values.data.data()}, options));
  result.values = std::move(values);
  return result;
}

absl::StatusOr<FakeQuantized> FakeQuantizeInto(const TensorView& tensor, const Recipe& recipe,
                                               const FakeQuantizeArrays& arrays,
                                               const FakeQuantizeOptions& options) {
  static Backend& backend = *NewCpuBackend().release();
  const DefaultArithmetic arithmetic;
  ASSIGN_OR_RETURN(Quantization quantization, QuantizationFor(tensor, recipe, options));
  const void* x = tensor.data;
  if (!tensor.IsRowMajor()) {
    tensor.CopyTo(0, ElementCount(tensor.shape), arrays.values);
    x = arrays.values;
  }
  if (arrays.tensor_peak != nullptr && recipe.format == Format::kNvfp4) {
    quantization.range = {.max = {*arrays.tensor_peak}};
  } else {
    Summary summary;
    if (recipe.NeedsStatistics()) {
      const Accumulator accumulator(SettingsToServe(quantization));
      ASSIGN_OR_RETURN(summary, accumulator.Summarize({{tensor.dtype, x, tensor.shape}}));
    }
    RETURN_IF_ERROR(quantization.FindRangeIn(summary));
  }
  FakeQuantized result;
  if (arrays.tensor_peak == nullptr) result.range = quantization.range;
  if (options.codes) {
    ASSIGN_OR_RETURN(result.codes, quantization.Encode(backend, x));
  }
  RETURN_IF_ERROR(quantization.Apply(backend, x, arrays.values, arrays.clipped));
  return result;
}

absl::StatusOr<FakeQuantized> FakeQuantizeInto(const CudaTensor& tensor, const Recipe& recipe,
                                               const FakeQuantizeArrays& arrays,
                                               const FakeQuantizeOptions& options) {
  const DefaultArithmetic arithmetic;
  ASSIGN_OR_RETURN(Quantization quantization, QuantizationFor(tensor.view, recipe, options));
  if (!tensor.view.IsRowMajor())
    return InvalidArgument("on a GPU it must be row-major; pass a contiguous copy");
  if (options.codes) return Unavailable("codes are packed on the host");
  if (ElementCount(tensor.view.shape) == 0) return FakeQuantized();
  ASSIGN_OR_RETURN(cuda::Gpu * gpu, cuda::Gpu::Holding(tensor.view.data));
  if (gpu == nullptr) return InvalidArgument("its values are not in a GPU's memory");
  ASSIGN_OR_RETURN(const bool is_capturing, gpu->context().IsCapturing(tensor.stream));
  const bool finds_range = arrays.tensor_peak == nullptr || recipe.format != Format::kNvfp4;
  if (is_capturing && finds_range && (recipe.NeedsStatistics() || !recipe.HasBlocks()))
    return Unimplemented("a CUDA graph cannot capture a recipe whose range is on the host");
  if (const absl::Status checked = CheckGpuOnce(*gpu); !checked.ok())
    return Unavailable("{}", MessageOf(checked));

  gpu->ReleaseFinished();
  if (finds_range) RETURN_IF_ERROR(FindRangeOnGpu(tensor, quantization));
  const absl::Status status = recipe.HasBlocks()
                                  ? LaunchOnBlocks(*gpu, tensor, quantization, arrays)
                                  : LaunchOnGrids(*gpu, tensor, quantization, arrays.values);
  if (absl::IsResourceExhausted(status)) return Unavailable("{}", MessageOf(status));
  RETURN_IF_ERROR(status);
  return FakeQuantized{.range = std::move(quantization.range)};
}

}  // namespace calibrant
