// The kernels on one thread over 128 MiB of float32, each as a ratio to what
// memory allows in the same run: a plain read, or memcpy.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "bench/plain_read.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/ranges/conventions.h"

namespace calibrant {
namespace {

constexpr int64_t kCount = 32 << 20;
constexpr double kBytes = kCount * sizeof(float);

struct Row {
  std::string name;
  std::string beside;  // The row that limits it, if any.
  std::function<absl::Status()> run;
};

// Keeps each row's median speed, and prints the table at the end.
class RatioTable final : public benchmark::BenchmarkReporter {
 public:
  explicit RatioTable(const std::vector<Row>& rows) : rows_(rows) {}

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.aggregate_name != "median") continue;
      speeds_[run.run_name.function_name] = kBytes / run.GetAdjustedRealTime();  // Per nanosecond.
    }
  }

  void Finalize() override {
    fmt::print("| Work | GB/s | Beside | Ratio |\n|---|---|---|---|\n");
    for (const Row& row : rows_) {
      if (!speeds_.contains(row.name)) continue;
      const double speed = speeds_[row.name];
      const std::string ratio =
          speeds_.contains(row.beside) ? fmt::format("{:.2f}", speed / speeds_[row.beside]) : "";
      fmt::print("| {} | {:.1f} | {} | {} |\n", row.name, speed, row.beside, ratio);
    }
  }

 private:
  const std::vector<Row>& rows_;
  std::map<std::string, double> speeds_;
};

struct Data {
  Data() {
    std::mt19937 random(1);
    std::normal_distribution<float> distribution;
    std::ranges::generate(normal, [&] { return distribution(random); });
    std::ranges::transform(normal, relu.begin(), [](float x) { return std::max(x, 0.0F); });
  }

  std::vector<float> normal = std::vector<float>(kCount);
  std::vector<float> relu = std::vector<float>(kCount);
  std::vector<float> out = std::vector<float>(kCount);
};

void AddKernelRows(const std::string& prefix, Backend& backend, Data& data,
                   std::vector<Row>& rows) {
  const auto summarize = [&](const char* name, const std::vector<float>& values, HistogramMode mode,
                             ChannelLayout layout = {}) {
    rows.push_back({prefix + name, "Plain read", [&backend, &values, mode, layout] {
                      Summary summary = Summary::Empty(layout.channels, mode);
                      return backend.Summarize({DType::kFloat32, values.data(), kCount, 0, layout},
                                               {}, summary);
                    }});
  };
  const auto quantize = [&](const char* name, ChannelLayout layout) {
    const std::vector grids(layout.channels, QuantizerOf({}, {-3, 3}).grid);
    rows.push_back({prefix + name, "memcpy", [&backend, &data, grids, layout] {
                      return backend.FakeQuantize(
                          {DType::kFloat32, data.normal.data(), kCount, 0, layout}, grids,
                          data.out.data());
                    }});
  };
  constexpr ChannelLayout kFirstAxis = {1024, kCount / 1024};
  constexpr ChannelLayout kLastAxis = {1024, 1};
  summarize("Summary with histogram", data.normal, HistogramMode::kTensor);
  summarize("Summary with histogram, ReLU data", data.relu, HistogramMode::kTensor);
  summarize("Summary with histogram, 1,024 channels first", data.normal, HistogramMode::kTensor,
            kFirstAxis);
  summarize("Summary with histogram, 1,024 channels last", data.normal, HistogramMode::kTensor,
            kLastAxis);
  summarize("Summary without histogram", data.normal, HistogramMode::kNone);
  quantize("Fake quantization", {});
  quantize("Fake quantization, 1,024 channels first", kFirstAxis);
  quantize("Fake quantization, 1,024 channels last", kLastAxis);
}

int Main(int argc, char** argv) {
  // Rows take turns at random, so that a noisy moment does not fall on one.
  std::string defaults[] = {"--benchmark_enable_random_interleaving", "--benchmark_repetitions=15",
                            "--benchmark_min_time=0.1"};
  std::vector<char*> arguments = {argv[0]};
  for (std::string& flag : defaults) arguments.push_back(flag.data());
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  argc = static_cast<int>(arguments.size());
  benchmark::Initialize(&argc, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(argc, arguments.data())) return 1;

  Data data;
  std::vector<Row> rows = {{"Plain read", "",
                            [&] {
                              benchmark::DoNotOptimize(PlainRead(data.normal));
                              return absl::OkStatus();
                            }},
                           {"memcpy", "", [&] {
                              std::memcpy(data.out.data(), data.normal.data(),
                                          kCount * sizeof(float));
                              return absl::OkStatus();
                            }}};
  const auto cpu = NewCpuBackend({.max_threads = 1});
  AddKernelRows("", *cpu, data, rows);
  const auto cuda = NewCudaBackend(0);
  if (cuda.ok()) AddKernelRows("CUDA from host memory: ", **cuda, data, rows);
  fmt::print("CPU: {}, one thread. CUDA: {}.\n\n", cpu->description(),
             cuda.ok() ? (*cuda)->description() : "not measured");

  absl::Status status;
  for (const Row& row : rows) {
    benchmark::RegisterBenchmark(row.name.c_str(), [&](benchmark::State& state) {
      while (state.KeepRunning()) status.Update(row.run());
    })->UseRealTime();
  }
  RatioTable table(rows);
  benchmark::RunSpecifiedBenchmarks(&table);
  if (!status.ok()) fmt::print(stderr, "The figures are void: {}\n", status.ToString());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace calibrant

int main(int argc, char** argv) { return calibrant::Main(argc, argv); }
