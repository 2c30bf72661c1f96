#include "kernels/cuda/blocks.h"

#include <algorithm>
#include <bit>
#include <string>

#include "kernels/blocks/plan.h"

namespace calibrant::cuda {
namespace {

// A block of up to so many values goes to a warp, and a larger one to all the threads.
constexpr int64_t kMostValuesForWarp = 2048;

FilteredValues ValuesOf(const Box& box) {
  FilteredValues values = {{box.values.data, box.values.dtype}, {}, box.valid_range};
  std::ranges::transform(box.masks, values.masks, MaskOf);
  values.geometry = RowMajorGeometry(box);
  return values;
}

bool HasWholeVectors(const BlockJob& job) {
  const DType dtype = job.format.dtype;
  const int64_t size = kVectorBytes / SizeOf(dtype);
  const auto addresses =
      reinterpret_cast<uintptr_t>(job.values) | reinterpret_cast<uintptr_t>(job.out);
  return dtype != DType::kFloat64 && job.columns % size == 0 && job.block_columns % size == 0 &&
         addresses % kVectorBytes == 0 && reinterpret_cast<uintptr_t>(job.clipped) % size == 0;
}

// Fills in the job's part of `arguments`. A thread of the kernel loads `unit` values at a time.
absl::Status LaunchTeams(Gpu& gpu, const BlockJob& job, int64_t unit, BlockArguments arguments,
                         StreamHandle stream) {
  ASSIGN_OR_RETURN(const Kernel kernel,
                   gpu.FindKernel(unit == 1 ? std::string("blocks_any")
                                            : fmt::format("blocks_{}", NameOf(job.format.dtype))));
  arguments.format = job.format;
  arguments.out = job.out;
  arguments.clipped = job.clipped;
  arguments.scales = job.scales;
  arguments.rows = job.rows;
  arguments.columns = job.columns / unit;
  arguments.block_rows = job.block_rows;
  arguments.block_columns = Divisor(job.block_columns / unit);
  arguments.blocks_per_row = Divisor(job.blocks_per_row());
  arguments.block_count = job.block_count();

  // Memory moves in sectors of 32 bytes, which it takes two threads' vectors to fill. A block of
  // one sector goes to one thread all the same, since working out its scale would cost too much.
  const int64_t values = job.block_rows * job.block_columns;
  const int64_t least = values * SizeOf(job.format.dtype) > 2 * kVectorBytes ? 2 : 1;
  const int64_t wanted = unit == 1 ? values / 2 : values / kBlockValuesPerThread;
  const auto team = static_cast<uint32_t>(std::clamp<int64_t>(wanted, least, kWarpThreads));
  arguments.team_bits = values > kMostValuesForWarp ? kBlockThreadBits : std::bit_width(team - 1);
  const int64_t tasks = CeilDiv(job.block_count() << arguments.team_bits, kBlockThreads);
  return gpu.Launch(kernel, kernel.AtOnce(tasks), stream, arguments);
}

absl::Status LaunchFindPeak(Gpu& gpu, const FilteredValues& values, float* peak,
                            StreamHandle stream) {
  ASSIGN_OR_RETURN(const Kernel kernel, gpu.FindKernel("find_peak"));
  RETURN_IF_ERROR(gpu.context().Call(&Driver::cuMemsetD8Async, peak, 0, sizeof(float), stream));
  return gpu.Launch(kernel, kernel.AtOnce(CeilDiv(values.geometry.runs, kTileBytes)), stream,
                    PeakArguments{values, reinterpret_cast<uint32_t*>(peak)});
}

}  // namespace

absl::Status LaunchBlocks(Gpu& gpu, const BlockJob& job, const float* tensor_peak,
                          StreamHandle stream) {
  const DType dtype = job.format.dtype;
  const bool by_vectors = job.out != nullptr && job.scales == nullptr &&
                          job.format.search.count == 0 && HasWholeVectors(job);
  return LaunchTeams(
      gpu, job, by_vectors ? kVectorBytes / SizeOf(dtype) : 1,
      {.values = ValuesOf({{dtype, job.values, {job.count()}}}), .tensor_peak = tensor_peak},
      stream);
}

bool CanTryOnGpu(const Recipe& recipe) {
  const Method method = recipe.ChosenMethod();
  return recipe.HasBlocks() && method != Method::kSigma && method != Method::kPercentile;
}

absl::Status LaunchTrial(Gpu& gpu, const Box& box, const Recipe& recipe, TrialSums* sums,
                         float* scratch, StreamHandle stream) {
  const TensorView& view = box.values;
  const float fixed_peak = recipe.min.empty() ? 0 : std::max(-recipe.min[0], recipe.max[0]);
  const BlockPlan plan(recipe, IsFloat(view.dtype) ? view.dtype : DType::kFloat32, view.shape,
                       fixed_peak);
  BlockArguments arguments = {
      .values = ValuesOf(box), .trial = sums, .bits_per_value = plan.bits_per_value()};
  if (recipe.NeedsStatistics()) {
    RETURN_IF_ERROR(LaunchFindPeak(gpu, arguments.values, scratch, stream));
    arguments.tensor_peak = scratch;
  }
  return plan.ForEachJob({}, kMaxLaunchValues, [&](const BlockJob& job, int64_t first) {
    arguments.values.first = first;
    return LaunchTeams(gpu, job, 1, arguments, stream);
  });
}

}  // namespace calibrant::cuda
