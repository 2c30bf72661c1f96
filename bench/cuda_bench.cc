// The CUDA kernels beside what the GPU's memory and its bus allow, as rows of
// the table in docs/benchmarks.md. Prints nothing but the reason without a GPU.
#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <functional>
#include <memory>

#include "bench/values.h"
#include "kernels/base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/launch/launch.h"
#include "kernels/ranges/conventions.h"
#include "kernels/scalar/bin.h"

namespace calibrant {
namespace {

constexpr int64_t kCount = 128 << 20;  // Ten times the largest second-level cache.
constexpr int64_t kBytes = kCount * sizeof(float);
constexpr int kRepetitions = 15;
constexpr int kRunsPerWait = 8;  // So that launching and waiting hardly count.

using Memory = std::unique_ptr<void, cudaError_t (*)(void*)>;

absl::Status Check(cudaError_t error) {
  return error == cudaSuccess ? absl::OkStatus() : Internal("{}", cudaGetErrorString(error));
}

absl::StatusOr<Memory> Allocate(int64_t bytes, bool pinned = false) {
  void* data = nullptr;
  RETURN_IF_ERROR(Check(pinned ? cudaMallocHost(&data, bytes) : cudaMalloc(&data, bytes)));
  return Memory(data, pinned ? cudaFreeHost : cudaFree);
}

// The median, in GB/s, of work that moves `bytes`.
absl::StatusOr<double> Speed(int64_t bytes, const std::function<absl::Status()>& work) {
  std::vector<double> speeds;
  for (int i = 0; i < kRepetitions; ++i) {
    const Stopwatch watch;
    for (int j = 0; j < kRunsPerWait; ++j) RETURN_IF_ERROR(work());
    RETURN_IF_ERROR(Check(cudaDeviceSynchronize()));
    speeds.push_back(static_cast<double>(kRunsPerWait * bytes) / watch.seconds() / 1e9);
  }
  std::ranges::sort(speeds);
  return speeds[kRepetitions / 2];
}

absl::StatusOr<double> CopySpeed(int64_t bytes, void* to, const void* from) {
  return Speed(bytes, [&] { return Check(cudaMemcpy(to, from, kBytes, cudaMemcpyDefault)); });
}

void PrintRow(std::string_view work, std::string_view data, double speed, std::string_view beside,
              double limit, double target) {
  fmt::print("| CUDA {}, {} | {:.0f} GB/s | {} | {:.0f} GB/s | {:.2f} | {}{} |\n", work, data,
             speed, beside, limit, speed / limit, target,
             speed / limit < target ? ", **missed**" : "");
}

// Speeds count the bytes that are read and those that are written.
absl::Status MeasureResident(std::string_view name, const std::vector<float>& host) {
  const cuda::Tiling tiling({}, 0, kCount);
  const Grid grid = QuantizerOf({}, {-3, 3}).grid;
  int multiprocessors = 0;
  RETURN_IF_ERROR(
      Check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0)));
  ASSIGN_OR_RETURN(const Memory values, Allocate(kBytes));
  ASSIGN_OR_RETURN(const Memory out, Allocate(kBytes));
  ASSIGN_OR_RETURN(const Memory tiles,
                   Allocate(tiling.size() * int64_t{sizeof(cuda::TileSummary)}));
  ASSIGN_OR_RETURN(const Memory table, Allocate(kBinTableSize * sizeof(uint32_t)));
  ASSIGN_OR_RETURN(const Memory grids, Allocate(sizeof(grid)));
  RETURN_IF_ERROR(Check(cudaMemcpy(values.get(), host.data(), kBytes, cudaMemcpyDefault)));
  RETURN_IF_ERROR(Check(cudaMemcpy(grids.get(), &grid, sizeof(grid), cudaMemcpyDefault)));
  const auto speed_of = [&](int64_t bytes, const cuda::KernelArguments& arguments) {
    return Speed(bytes, [&] { return Check(LaunchKernel(arguments, multiprocessors, nullptr)); });
  };

  ASSIGN_OR_RETURN(const double copy, CopySpeed(2 * kBytes, out.get(), values.get()));
  const cuda::SummarizeArguments summarize = {.tiling = tiling,
                                              .dtype = DType::kFloat32,
                                              .values = values.get(),
                                              .tiles = static_cast<cuda::TileSummary*>(tiles.get()),
                                              .table = static_cast<uint32_t*>(table.get()),
                                              .window_start = BinOf(0x1p-20F)};
  ASSIGN_OR_RETURN(const double summary, speed_of(kBytes, summarize));
  PrintRow("summary, resident", name, summary, "Device copy", copy, 0.8);
  const cuda::QuantizeArguments quantize = {tiling, DType::kFloat32, values.get(),
                                            static_cast<Grid*>(grids.get()), out.get()};
  ASSIGN_OR_RETURN(const double quantization, speed_of(2 * kBytes, quantize));
  PrintRow("fake quantization, resident", name, quantization, "Device copy", copy, 0.8);
  return absl::OkStatus();
}

absl::Status MeasureFromHost(std::string_view name, const std::vector<float>& host,
                             Backend& backend) {
  ASSIGN_OR_RETURN(const Memory pinned, Allocate(kBytes, /*pinned=*/true));
  ASSIGN_OR_RETURN(const Memory device, Allocate(kBytes));
  ASSIGN_OR_RETURN(const double upload, CopySpeed(kBytes, device.get(), pinned.get()));
  const auto summarize = [&] {
    Summary summary = Summary::Empty(1, HistogramMode::kTensor);
    return backend.Summarize({DType::kFloat32, host.data(), kCount}, {}, summary);
  };
  ASSIGN_OR_RETURN(const double speed, Speed(kBytes, summarize));
  PrintRow("summary from host memory", name, speed, "Pinned upload", upload, 0.85);
  return absl::OkStatus();
}

absl::Status Measure() {
  ASSIGN_OR_RETURN(const auto backend, NewCudaBackend(0));
  fmt::print(stderr, "GPU: {}\n", backend->description());
  std::vector<float> values = NormalValues(kCount);
  for (const char* name : {"normal", "ReLU"}) {
    RETURN_IF_ERROR(MeasureResident(name, values));
    RETURN_IF_ERROR(MeasureFromHost(name, values, *backend));
    values = Rectified(std::move(values));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace calibrant

int main() {
  const absl::Status status = calibrant::Measure();
  if (!status.ok()) fmt::print(stderr, "CUDA is not measured: {}\n", calibrant::MessageOf(status));
  return status.ok() || absl::IsUnavailable(status) ? 0 : 1;
}
