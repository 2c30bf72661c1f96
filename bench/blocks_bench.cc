// The block formats on one thread over 128 MiB, and memcpy beside them. blocks.py makes ratios of
// the results.
#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <hwy/aligned_allocator.h>

#include <cstring>
#include <functional>
#include <string>

#include "bench/block_recipes.h"
#include "bench/values.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/quantize/quantization.h"

namespace calibrant {
namespace {

constexpr int64_t kBlocksBytes = 128 << 20;
constexpr int64_t kRowLength = 4096;

void RegisterPass(const std::string& name, const std::function<absl::Status()>& work) {
  benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
    while (state.KeepRunning()) {
      if (const absl::Status status = work(); !status.ok())
        state.SkipWithError(status.ToString().c_str());
    }
    state.SetBytesProcessed(state.iterations() * kBlocksBytes);
  })->UseRealTime();
}

// Returns the values, which must outlast the runs.
template <typename T>
auto RegisterFormats(const std::vector<float>& sample, void* out) {
  constexpr int64_t kValues = kBlocksBytes / sizeof(T);
  auto values = hwy::AllocateAligned<T>(kValues);
  for (int64_t i = 0; i < kValues; ++i) values[i] = Narrow<T>(sample[i % sample.size()]);
  for (const Recipe& recipe : TimedBlockRecipes()) {
    const Quantization quantization = {
        recipe, kDTypeOf<T>, {kValues / kRowLength, kRowLength}, 0, Range{.max = {6}}};
    RegisterPass(
        fmt::format("{} {}", recipe.ToLabel(), NameOf(kDTypeOf<T>)),
        [=, x = values.get()] { return quantization.Apply(BackendOfThisThread(), x, out); });
  }
  return values;
}

}  // namespace
}  // namespace calibrant

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  const std::vector<float> sample = calibrant::NormalValues(1'000'003);
  const auto out = hwy::AllocateAligned<char>(calibrant::kBlocksBytes);
  std::memset(out.get(), 0, calibrant::kBlocksBytes);
  const auto floats = calibrant::RegisterFormats<float>(sample, out.get());
  const auto halves = calibrant::RegisterFormats<calibrant::BFloat16>(sample, out.get());
  calibrant::RegisterPass("memcpy", [&] {
    std::memcpy(out.get(), floats.get(), calibrant::kBlocksBytes);
    return absl::OkStatus();
  });
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
