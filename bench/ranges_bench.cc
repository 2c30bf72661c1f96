// Times the range searches on the raw float32 values in a file. bench/ranges.py
// runs it beside PyTorch's and ONNX Runtime's.
#include <benchmark/benchmark.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/ranges/range.h"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  std::error_code error;
  const auto bytes = argc == 2 ? std::filesystem::file_size(argv[1], error) : 0;
  if (error || bytes == 0) return 2;
  std::vector<float> values(bytes / sizeof(float));
  std::ifstream(argv[1]).read(reinterpret_cast<char*>(values.data()),
                              std::ssize(values) * sizeof(float));

  auto summary = calibrant::Summary::Empty(1, calibrant::HistogramMode::kTensor);
  const calibrant::Slice slice = {calibrant::DType::kFloat32, values.data(), std::ssize(values)};
  if (!calibrant::NewCpuBackend()->Summarize(slice, {}, summary).ok()) return 1;

  for (const auto method : {calibrant::Method::kMse, calibrant::Method::kEntropy}) {
    benchmark::RegisterBenchmark(NameOf(method).data(), [&, method](benchmark::State& state) {
      while (state.KeepRunning()) {
        calibrant::Digest digest;
        digest.Add(summary, 1, {});
        benchmark::DoNotOptimize(calibrant::FindRange({.method = method}, digest, 1));
      }
    })->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
