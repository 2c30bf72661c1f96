#include "server/devices/race.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "common/chunks.h"
#include "kernels/base/status.h"
#include "kernels/ranges/conventions.h"

namespace calibrant {
namespace {

constexpr int64_t kRacedBytes[] = {8 << 20, 2 << 20, 512 << 10, 128 << 10};
constexpr int kRuns = 3;

absl::Status RunBatch(Backend& backend, const BatchSpec& spec, std::span<const Slice> parts) {
  const std::unique_ptr<BatchPass> batch = backend.Begin(spec);
  for (const Slice& part : parts) RETURN_IF_ERROR(batch->Summarize(part, {}));
  RETURN_IF_ERROR(batch->TakeSummary().status());
  return spec.quantize ? batch->FakeQuantize(parts, {{QuantizerOf({}, {-3, 3}).grid}})
                       : absl::OkStatus();
}

class FasterOfTwo final : public Backend {
 public:
  FasterOfTwo(std::unique_ptr<Backend> gpu, std::unique_ptr<Backend> cpu, GpuWins wins)
      : gpu_(std::move(gpu)), cpu_(std::move(cpu)), wins_(std::move(wins)) {}

  std::string device() const override { return gpu_->device(); }
  std::string description() const override { return gpu_->description(); }

  std::unique_ptr<BatchPass> Begin(const BatchSpec& spec) override {
    return Winner(spec.bytes, spec.quantize ? wins_.quantizing : wins_.summarizing).Begin(spec);
  }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    return Winner(slice.bytes(), wins_.summarizing).Summarize(slice, filter, summary);
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    return Winner(slice.bytes(), wins_.quantizing).FakeQuantize(slice, grids, out);
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    return Winner(slice.bytes(), wins_.quantizing).Gradient(slice, upstream, grids, out, ranges);
  }

  // A CPU quantizes blocks about as fast as it could copy them to a GPU.
  absl::Status QuantizeBlocks(const BlockJob& job) override { return cpu_->QuantizeBlocks(job); }

 private:
  Backend& Winner(int64_t bytes, std::optional<int64_t> least_for_gpu) const {
    return least_for_gpu && bytes >= *least_for_gpu ? *gpu_ : *cpu_;
  }

  const std::unique_ptr<Backend> gpu_;
  const std::unique_ptr<Backend> cpu_;
  const GpuWins wins_;
};

}  // namespace

absl::StatusOr<double> TimeBatch(Backend& backend, const BatchSpec& spec) {
  std::vector<float> normal(spec.bytes / sizeof(float));
  std::minstd_rand random;
  std::ranges::generate(
      normal, [&, draw = std::normal_distribution<float>()]() mutable { return draw(random); });
  std::chrono::duration<double> best(std::numeric_limits<double>::infinity());
  for (int run = 0; run < kRuns; ++run) {
    std::vector<float> values = normal;  // Quantizing overwrites them.
    const Slice whole = {DType::kFloat32, values.data(), std::ssize(values)};
    std::vector<Slice> parts;
    for (int64_t i = 0; i < whole.count; i += parts.back().count)
      parts.push_back(whole.Sub(i, kChunkBytes / sizeof(float)));
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(RunBatch(backend, spec, parts));
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

std::string GpuWins::ToString() const {
  const auto batches = [](std::optional<int64_t> least) {
    return least ? fmt::format("batches of {} KiB or more", *least >> 10) : "no batches";
  };
  return fmt::format("the GPU will summarize {} and quantize {}, and the CPU the rest{}",
                     batches(summarizing), batches(quantizing), figures);
}

absl::StatusOr<GpuWins> Race(Backend& gpu, Backend& cpu, const BatchTimer& time) {
  GpuWins wins;
  for (const bool quantize : {false, true}) {
    for (const int64_t bytes : kRacedBytes) {
      const BatchSpec spec = {bytes, 1, HistogramMode::kTensor, quantize};
      ASSIGN_OR_RETURN(const double on_gpu, time(gpu, spec));
      ASSIGN_OR_RETURN(const double on_cpu, time(cpu, spec));
      if (bytes == kRacedBytes[0]) {
        wins.figures += fmt::format("; {} {} MiB took {:.2f} ms on the GPU and {:.2f} on the CPU",
                                    quantize ? "quantizing" : "summarizing", bytes >> 20,
                                    1e3 * on_gpu, 1e3 * on_cpu);
      }
      if (on_gpu >= on_cpu) break;
      (quantize ? wins.quantizing : wins.summarizing) = bytes;
    }
  }
  return wins;
}

std::unique_ptr<Backend> NewFasterOfTwo(std::unique_ptr<Backend> gpu, std::unique_ptr<Backend> cpu,
                                        const GpuWins& wins) {
  return std::make_unique<FasterOfTwo>(std::move(gpu), std::move(cpu), wins);
}

}  // namespace calibrant
