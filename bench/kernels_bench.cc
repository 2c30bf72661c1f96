// The CPU kernels over 128 MiB of float32, and what memory allows beside them.
// speed.py makes ratios of the results.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "bench/plain_read.h"
#include "bench/values.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/ranges/conventions.h"

namespace calibrant {
namespace {

constexpr int64_t kCount = 32 << 20;
// For threads, whose start can take milliseconds.
constexpr int64_t kLargeCount = 4 * kCount;
constexpr ChannelLayout kFirstAxis = {1024, kCount / 1024};
constexpr ChannelLayout kLastAxis = {1024, 1};

void Register(const std::string& name, int64_t count, const std::function<absl::Status()>& work) {
  benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
    while (state.KeepRunning()) {
      if (const absl::Status status = work(); !status.ok())
        state.SkipWithError(status.ToString().c_str());
    }
    state.SetItemsProcessed(state.iterations() * count);
  })->UseRealTime();
}

template <typename T>
void RegisterSummary(const std::string& name, Backend& backend, const std::vector<T>& values,
                     ChannelLayout layout = {}, HistogramMode mode = HistogramMode::kTensor) {
  Register(name, std::ssize(values), [=, &backend, &values] {
    Summary summary = Summary::Empty(layout.channels, mode);
    return backend.Summarize({kDTypeOf<T>, values.data(), std::ssize(values), 0, layout}, {},
                             summary);
  });
}

template <typename T>
std::vector<T> Repeated(const std::vector<float>& values, size_t count) {
  std::vector<T> all(count);
  for (size_t i = 0; i < count; ++i) all[i] = Narrow<T>(values[i % values.size()]);
  return all;
}

struct Data {
  std::string name;
  std::vector<float> values;
  // Twice over, so that they are as far beyond the cache.
  std::vector<BFloat16> bfloat16 = Repeated<BFloat16>(values, 2 * kCount);
  std::vector<Float16> float16 = Repeated<Float16>(values, 2 * kCount);
  std::vector<float> large = Repeated<float>(values, kLargeCount);
};

void RegisterLimits(const Data& data, std::vector<float>& out) {
  const std::vector<float>& values = data.values;
  const auto read = [](std::span<const float> part) { benchmark::DoNotOptimize(PlainRead(part)); };
  Register("read", kCount, [&, read] {
    read(values);
    return absl::OkStatus();
  });
  Register("read two threads", kLargeCount, [&, read] {
    const std::jthread other(read, std::span(data.large).first(kLargeCount / 2));
    read(std::span(data.large).last(kLargeCount / 2));
    return absl::OkStatus();
  });
  Register("memcpy", kCount, [&] {
    std::memcpy(out.data(), values.data(), kCount * sizeof(float));
    return absl::OkStatus();
  });
}

void RegisterKernels(const Data& data, Backend& one, Backend& two, std::vector<float>& out) {
  const std::string of = " " + data.name;
  RegisterSummary("summary" + of, one, data.values);
  RegisterSummary("summary bfloat16" + of, one, data.bfloat16);
  RegisterSummary("summary float16" + of, one, data.float16);
  RegisterSummary("summary first" + of, one, data.values, kFirstAxis);
  RegisterSummary("summary last" + of, one, data.values, kLastAxis);
  RegisterSummary("summary 14x14" + of, one, data.values, {1024, 14 * 14});
  RegisterSummary("summary 7x7" + of, one, data.values, {2048, 7 * 7});
  RegisterSummary("summary one thread" + of, one, data.large);
  RegisterSummary("summary two threads" + of, two, data.large);
  RegisterSummary("moments" + of, one, data.values, {}, HistogramMode::kNone);
  const auto quantize = [&](const std::string& name, ChannelLayout layout) {
    const std::vector grids(layout.channels, QuantizerOf({}, {-3, 3}).grid);
    Register(name + of, kCount, [&, layout, grids] {
      return one.FakeQuantize({DType::kFloat32, data.values.data(), kCount, 0, layout}, grids,
                              out.data());
    });
  };
  quantize("quantize", {});
  quantize("quantize first", kFirstAxis);
  quantize("quantize last", kLastAxis);
}

int Main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  const auto one = NewCpuBackend({.max_threads = 1});
  const auto two = NewCpuBackend({.max_threads = 2});
  benchmark::AddCustomContext("instructions", one->description());

  const Data normal = {"normal", NormalValues(kCount)};
  const Data relu = {"relu", Rectified(normal.values)};
  std::vector<float> out(kCount);
  RegisterLimits(normal, out);
  for (const Data* data : {&normal, &relu}) RegisterKernels(*data, *one, *two, out);
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

}  // namespace
}  // namespace calibrant

int main(int argc, char** argv) { return calibrant::Main(argc, argv); }
