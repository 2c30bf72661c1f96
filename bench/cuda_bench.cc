// The CUDA kernels beside CUB, a device copy and the bus, as rows for docs/benchmarks.md.
//
//   cuda_bench [MIB]    the size of the values; default 512, ten times the largest GPU cache
//
// A peer that cannot run, as on the stand-in driver, is shown as not measured.
#include <fmt/core.h>

#include <functional>
#include <string>

#include "bench/block_recipes.h"
#include "bench/cub_peers.h"
#include "bench/values.h"
#include "kernels/blocks/plan.h"
#include "kernels/cuda/blocks.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/device_accumulator.h"
#include "kernels/cuda/quantize.h"
#include "kernels/ranges/conventions.h"

namespace calibrant::cuda {
namespace {

constexpr int kRepetitions = 7;
constexpr int kRunsPerWait = 8;  // So that launching and waiting hardly count.
constexpr int64_t kChannels = 4096;

using Work = std::function<absl::Status()>;

absl::Status StatusOf(const char* error) {
  return error == nullptr ? absl::OkStatus() : Internal("{}", error);
}

class Bench {
 public:
  Bench(Gpu& gpu, int64_t bytes) : gpu_(gpu), bytes_(bytes) {}

  absl::Status Allocate() {
    ASSIGN_OR_RETURN(pinned_, gpu_.memory().Allocate(MemoryKind::kPinned, bytes_));
    for (Buffer* buffer : {&values_, &out_, &small_}) {
      ASSIGN_OR_RETURN(*buffer, gpu_.memory().Allocate(MemoryKind::kDevice,
                                                       buffer == &small_ ? 1 << 20 : bytes_));
    }
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status MeasureResident(std::string_view data, const std::vector<float>& sample) {
    const int64_t count = bytes_ / sizeof(T);
    for (int64_t i = 0; i < count; ++i) pinned_->As<T>()[i] = Narrow<T>(sample[i % sample.size()]);
    RETURN_IF_ERROR(Upload(values_->data, pinned_->data, bytes_));
    const std::string of = fmt::format("{}, {}", NameOf(kDTypeOf<T>), data);
    const bool is_half = sizeof(T) == 2;
    const CubJob job = {values_->data, is_half,    count,
                        small_->data,  out_->data, static_cast<size_t>(bytes_)};
    const TensorView view = TensorView::Of(values_->As<T>(), {count / kChannels, kChannels});

    const auto moments = Speed([&] { return StatusOf(CubMoments(job)); });
    ASSIGN_OR_RETURN(const double summary, SummarySpeed({view}, 1));
    PrintRow("Summary with histogram, " + of, summary, "CUB's fused reduction", moments,
             is_half ? 0.65 : 0.85);
    for (const int bins : {256, 65'536}) {
      PrintRow("", summary, fmt::format("CUB's histogram of {} bins", bins),
               Speed([&] { return StatusOf(CubHistogram(job, bins)); }));
    }
    ASSIGN_OR_RETURN(const double by_column, SummarySpeed({view, 1}, kChannels));
    PrintRow("The same per channel, last axis", by_column, "CUB's fused reduction", moments);

    const auto copy =
        Speed([&] { return StatusOf(DeviceCopy(out_->data, values_->data, bytes_)); });
    for (const Convention convention : {Convention::kTensorFlow, Convention::kPyTorch}) {
      const Grid grid = QuantizerOf({.convention = convention}, {-3, 3}).grid;
      RETURN_IF_ERROR(Upload(small_->data, &grid, sizeof(grid)));
      ASSIGN_OR_RETURN(const double speed, Speed([&] {
                         return LaunchQuantize(gpu_, {view.dtype, view.data, count},
                                               {grid.rule, small_->As<Grid>()}, out_->data,
                                               nullptr);
                       }));
      PrintRow(fmt::format("Fake quantization by the {} rule", NameOf(convention)), speed,
               "Device copy", copy, 0.8);
    }
    for (const Recipe& recipe : TimedBlockRecipes()) {
      const BlockPlan plan(recipe, view.dtype, view.shape, 6);
      const auto launch = [&](const BlockJob& job, int64_t /*first*/) {
        return LaunchBlocks(gpu_, job, nullptr, nullptr);
      };
      ASSIGN_OR_RETURN(const double speed, Speed([&] {
                         return plan.ForEachJob({view.data, out_->data}, kMaxLaunchValues, launch);
                       }));
      PrintRow("Fake quantization to " + recipe.ToLabel(), speed, "Device copy", copy, 0.8);
    }
    return absl::OkStatus();
  }

  // The server's path, from memory that is not pinned. It takes the float32 values just measured.
  absl::Status MeasureFromHost() {
    ASSIGN_OR_RETURN(const auto backend, NewCudaBackend(gpu_.ordinal()));
    const std::vector<float> host(pinned_->As<float>(), pinned_->As<float>(bytes_));
    ASSIGN_OR_RETURN(
        const double speed, Speed([&] {
          Summary summary = Summary::Empty(1, HistogramMode::kTensor);
          return backend->Summarize({DType::kFloat32, host.data(), std::ssize(host)}, {}, summary);
        }));
    PrintRow("Summary from host memory, one thread", speed, "Pinned upload",
             Speed([&] { return Upload(values_->data, pinned_->data, bytes_); }), 0.85);
    return absl::OkStatus();
  }

 private:
  absl::Status Wait() const { return gpu_.context().Call(&Driver::cuCtxSynchronize); }

  absl::Status Upload(void* to, const void* from, int64_t bytes) const {
    RETURN_IF_ERROR(gpu_.context().Call(&Driver::cuMemcpyHtoDAsync_v2, to, from, bytes, nullptr));
    return Wait();
  }

  // The median, in GB/s of input.
  absl::StatusOr<double> Speed(const Work& work) const {
    std::vector<double> speeds;
    for (int i = 0; i < kRepetitions; ++i) {
      const Stopwatch watch;
      for (int j = 0; j < kRunsPerWait; ++j) RETURN_IF_ERROR(work());
      RETURN_IF_ERROR(Wait());
      speeds.push_back(static_cast<double>(kRunsPerWait * bytes_) / watch.seconds() / 1e9);
    }
    return Median(speeds);
  }

  absl::StatusOr<double> SummarySpeed(const Box& box, int64_t channels) const {
    ASSIGN_OR_RETURN(const auto accumulator,
                     DeviceAccumulator::Create(gpu_, channels, HistogramMode::kTensor));
    ASSIGN_OR_RETURN(const double speed, Speed([&] { return accumulator->Add(box, nullptr); }));
    ASSIGN_OR_RETURN(const Summary summary, accumulator->Drain());
    if (summary.Total().count != kRepetitions * kRunsPerWait * ElementCount(box.values.shape))
      return Internal("the summary has the wrong count");
    return speed;
  }

  static void PrintRow(std::string_view work, double speed, std::string_view beside,
                       const absl::StatusOr<double>& theirs, double target = 0) {
    const std::string goal = target > 0 ? fmt::format("{}", target) : "";
    if (!theirs.ok()) {
      fmt::print("| {} | {:.4g} GB/s | {} | not measured: {} | | {} |\n", work, speed, beside,
                 MessageOf(theirs.status()), goal);
      return;
    }
    fmt::print("| {} | {:.4g} GB/s | {} | {:.4g} GB/s | {:.2f} | {}{} |\n", work, speed, beside,
               *theirs, speed / *theirs, goal, speed / *theirs < target ? ", **missed**" : "");
  }

  Gpu& gpu_;
  int64_t bytes_;
  Buffer pinned_;
  Buffer values_;
  Buffer out_;
  Buffer small_;
};

absl::Status Measure(int64_t bytes) {
  ASSIGN_OR_RETURN(Gpu * gpu, Gpu::Open(0));
  Bench bench(*gpu, bytes);
  RETURN_IF_ERROR(bench.Allocate());
  fmt::print("On {}:\n\n| Work | Ours | Beside | Theirs | Ratio | Target |\n", gpu->model());
  fmt::print("|---|---|---|---|---|---|\n");
  std::vector<float> sample = NormalValues(1'000'003);
  for (const char* data : {"normal", "ReLU"}) {
    RETURN_IF_ERROR(bench.MeasureResident<BFloat16>(data, sample));
    RETURN_IF_ERROR(bench.MeasureResident<float>(data, sample));
    sample = Rectified(std::move(sample));
  }
  return bench.MeasureFromHost();
}

}  // namespace
}  // namespace calibrant::cuda

int main(int argc, char** argv) {
  // The benchmark's own buffers come from the pool too.
  setenv(calibrant::cuda::kMemoryLimitVariable, "4000000000", /*replace=*/0);
  const int64_t mib = argc > 1 ? std::max(std::stoi(argv[1]), 1) : 512;
  const absl::Status status = calibrant::cuda::Measure(mib << 20);
  if (!status.ok()) fmt::print(stderr, "CUDA is not measured: {}\n", calibrant::MessageOf(status));
  return status.ok() ? 0 : 1;
}
