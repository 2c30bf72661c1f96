// The server's own work for a batch on a GPU, beside the whole of its work for that batch on the
// CPU. It runs on the stand-in driver. A first batch is really computed; for the timed ones the
// stand-in drops all work, and the first one's results still lie in pinned memory. So kernels and
// the bus are free, and launches cost less than a real driver's do.
#include <dlfcn.h>
#include <fmt/core.h>

#include <string>

#include "bench/values.h"
#include "common/chunks.h"
#include "kernels/base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/ranges/conventions.h"
#include "server/app/tuning.h"
#include "tests/stand_in/controls.h"

namespace calibrant {
namespace {

constexpr int kRounds = 41;

struct Case {
  const char* name;
  Shape shape;
  std::optional<int> axis;
  HistogramMode histogram = HistogramMode::kTensor;
  bool quantize = false;
};

struct Outcome {
  double seconds = 0;
  Summary summary;

  template <typename Work>
  auto Time(const Work& work) {
    const Stopwatch watch;
    auto result = work();
    seconds += watch.seconds();
    return result;
  }
};

// As in the server, each chunk has just been copied out of a message, which is not timed.
absl::StatusOr<Outcome> Run(Backend& backend, const Case& test, const std::vector<float>& values) {
  Outcome outcome;
  ASSIGN_OR_RETURN(const ChannelLayout layout,
                   test.axis ? LayoutAlong(*test.axis, test.shape) : ChannelLayout());
  const Slice whole = {DType::kFloat32, values.data(), ElementCount(test.shape), 0, layout};
  const std::unique_ptr<BatchPass> batch = outcome.Time([&] {
    return backend.Begin({whole.bytes(), layout.channels, test.histogram, test.quantize});
  });
  std::vector<std::string> chunks(test.quantize ? CeilDiv(whole.bytes(), kChunkBytes) : 1);
  std::vector<Slice> parts;
  for (int64_t i = 0; i < whole.count; i += parts.back().count) {
    std::string& chunk = chunks[parts.size() % chunks.size()];
    Slice& part = parts.emplace_back(whole.Sub(i, kChunkBytes / sizeof(float)));
    part.data = chunk.assign(static_cast<const char*>(part.data), part.bytes()).data();
    RETURN_IF_ERROR(outcome.Time([&] { return batch->Summarize(part, {}); }));
  }
  ASSIGN_OR_RETURN(outcome.summary, outcome.Time([&] { return batch->TakeSummary(); }));
  if (test.quantize) {
    const std::vector grids(layout.channels, QuantizerOf({}, {-3, 3}).grid);
    RETURN_IF_ERROR(outcome.Time([&] { return batch->FakeQuantize(parts, grids); }));
  }
  return outcome;
}

absl::Status Measure() {
  ASSIGN_OR_RETURN(const auto gpu, NewCudaBackend(0));
  const auto cpu = NewCpuBackend({.max_threads = 1});
  auto* drop_work = reinterpret_cast<decltype(StandInDropWork)*>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "StandInDropWork"));
  if (drop_work == nullptr) return Unavailable("it needs the stand-in driver");
  const Case cases[] = {
      {"Per tensor", {16, 1024, 14, 14}},
      {"[16,1024,14,14] by channel", {16, 1024, 14, 14}, 1},
      {"[64,256,14,14] by channel", {64, 256, 14, 14}, 1},
      {"The same, with a histogram for each channel",
       {64, 256, 14, 14},
       1,
       HistogramMode::kChannel},
      {"Observing and quantizing, per tensor",
       {16, 1024, 14, 14},
       {},
       HistogramMode::kTensor,
       true},
      {"The same by channel", {16, 1024, 14, 14}, 1, HistogramMode::kTensor, true}};
  const std::vector<float> values = NormalValues(ElementCount(cases[0].shape));
  for (const Case& test : cases) {
    std::vector<double> host;
    std::vector<double> whole;
    drop_work(false);
    RETURN_IF_ERROR(Run(*gpu, test, values).status());
    drop_work(true);
    for (int round = 0; round < kRounds; ++round) {
      ASSIGN_OR_RETURN(const Outcome with_gpu, Run(*gpu, test, values));
      ASSIGN_OR_RETURN(const Outcome on_cpu, Run(*cpu, test, values));
      if (round == 0 && with_gpu.summary.histograms != on_cpu.summary.histograms)
        return Internal("{}: the timed drain did not have the real results", test.name);
      host.push_back(with_gpu.seconds);
      whole.push_back(on_cpu.seconds);
    }
    const double ratio = Median(host) / Median(whole);
    fmt::print("| {} | {:.2f} ms | {:.2f} ms | {:.2f} | < 0.5{} |\n", test.name, 1e3 * Median(host),
               1e3 * Median(whole), ratio, ratio < 0.5 ? "" : ", **missed**");
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace calibrant

int main() {
  calibrant::TuneProcess();
  fmt::print("| Batch of 12 MiB | Host's work for a GPU | CPU path | Ratio | Target |\n");
  fmt::print("|---|---|---|---|---|\n");
  const absl::Status status = calibrant::Measure();
  if (!status.ok()) fmt::print(stderr, "{}\n", calibrant::MessageOf(status));
  return status.ok() ? 0 : 1;
}
