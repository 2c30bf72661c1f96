#include "kernels/cpu/cpu_backend.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/cpu/block_quantizer.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/summarizer.h"
#include "kernels/cpu/tile.h"

namespace calibrant {
namespace {

// The summarizer's dense table has 32-bit counts.
constexpr int64_t kMaxSummarizerValues = int64_t{1} << 31;

// An output this large would only push other data out of the cache.
constexpr int64_t kBypassCacheBytes = 16 << 20;
constexpr int64_t kBypassCacheRun = 1 << 10;

// Linux often starts a thread on its parent's core, and can take longer to move it than its work
// takes. Only speed depends on this, so a failure is ignored.
void KeepOffThisCore(pthread_t thread) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return;
  CPU_CLR(sched_getcpu(), &cores);
  pthread_setaffinity_np(thread, sizeof(cores), &cores);
}

// Calls work(index) for each index below `count`, which is at least 1, each on a thread.
template <typename Work>
void OnThreads(int64_t count, const Work& work) {
  // A thread that has ended has no id, and the affinity would then be set for the caller.
  std::mutex may_end;
  std::vector<std::jthread> threads;
  std::unique_lock placing(may_end);
  for (int64_t i = 1; i < count; ++i) {
    threads.emplace_back([&, i] {
      work(i);
      const std::lock_guard lock(may_end);
    });
    KeepOffThisCore(threads.back().native_handle());
  }
  placing.unlock();
  work(0);
}

// Calls work(index, part) for up to `count` even parts of `slice`, each on a thread.
template <typename Work>
void InParallel(const Slice& slice, int64_t count, const Work& work) {
  const int64_t size = CeilDiv(slice.count, count);
  OnThreads(size == 0 ? 1 : CeilDiv(slice.count, size),
            [&](int64_t index) { work(index, slice.Sub(index * size, size)); });
}

bool BypassesCache(const Slice& slice, const void* out) {
  return slice.dtype == DType::kFloat32 && out != slice.data && slice.bytes() >= kBypassCacheBytes;
}

void QuantizeByRuns(const Simd& simd, const Slice& slice, std::span<const Grid> grids, void* out) {
  const bool in_float32 = slice.dtype == DType::kFloat32;
  const bool large = BypassesCache(slice, out);
  Tile tile(simd);
  slice.ForEachRun(in_float32 ? slice.count : Tile::kSize, [&](int64_t channel, const Slice& run) {
    const float* x = tile.Read(run);
    tile.Write(run, run.Within(slice, out), [&](float* y) {
      simd.quantize(x, run.count, grids[channel], large && run.count >= kBypassCacheRun, y);
    });
  });
}

void QuantizeByColumns(const Simd& simd, const Slice& slice, std::span<const Grid> grids,
                       void* out) {
  const bool large = BypassesCache(slice, out);
  const int64_t width = std::min(slice.layout.RowWidth(Tile::kSize / 4), slice.count);
  // A large output goes in whole tiles, which begin on a cache line and may wrap around a row.
  const int64_t overhang = large ? Tile::kSize : 0;
  const int64_t lead = large ? -reinterpret_cast<uintptr_t>(out) % 64 / sizeof(float) : 0;
  ColumnGrids columns = {.rule = grids[0].rule, .precision = grids[0].precision};
  for (int64_t i = 0; i < width + overhang; ++i) {
    const Grid& grid = grids[slice.layout.ChannelAt(slice.first + i)];
    columns.lo.push_back(grid.lo);
    columns.hi.push_back(grid.hi);
    columns.scale.push_back(grid.scale);
    columns.extra.push_back(grid.extra);
  }
  Tile tile(simd);
  for (int64_t i = 0; i < slice.count;) {
    const int64_t column = i % width;
    const Slice part =
        slice.Sub(i, i < lead ? lead : std::min(Tile::kSize, width + overhang - column));
    const float* x = tile.Read(part);
    tile.Write(part, part.Within(slice, out),
               [&](float* y) { simd.quantize_columns(x, part.count, columns, column, large, y); });
    i += part.count;
  }
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(CpuOptions options) : options_(options) {
    if (options_.max_threads <= 0) {
      options_.max_threads = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
    }
  }

  std::string device() const override { return "cpu"; }
  std::string description() const override { return simd_.name; }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    std::vector<Summary> others(ThreadsFor(slice.count) - 1);
    for (Summary& other : others) other = summary.EmptyLike();
    InParallel(slice, ThreadsFor(slice.count), [&](int64_t index, const Slice& part) {
      for (int64_t i = 0; i < part.count; i += kMaxSummarizerValues) {
        SummarizeOnThisThread(simd_, part.Sub(i, kMaxSummarizerValues), filter,
                              index == 0 ? summary : others[index - 1]);
      }
    });
    for (const Summary& other : others) summary.Merge(other);
    return absl::OkStatus();
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    const auto quantize =
        slice.layout.RunsShorterThan(Tile::kShortRun) ? QuantizeByColumns : QuantizeByRuns;
    InParallel(slice, ThreadsFor(slice.count), [&](int64_t /*index*/, const Slice& part) {
      quantize(simd_, part, grids, part.Within(slice, out));
      hwy::FlushStream();
    });
    return absl::OkStatus();
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    std::vector sums(ThreadsFor(slice.count), std::vector<RangeGradient>(ranges.size()));
    InParallel(slice, ThreadsFor(slice.count), [&](int64_t index, const Slice& part) {
      Tile inputs(simd_);
      Tile gradients(simd_);
      part.ForEachRun(Tile::kSize, [&](int64_t channel, const Slice& run) {
        const float* x = inputs.Read(run);
        const float* g = gradients.Read({run.dtype, run.Within(slice, upstream), run.count});
        gradients.Write(run, run.Within(slice, out), [&](float* dx) {
          simd_.backpropagate(x, g, run.count, grids[channel], dx, sums[index][channel]);
        });
      });
    });
    for (const auto& of_thread : sums) {
      for (size_t i = 0; i < ranges.size(); ++i) ranges[i] += of_thread[i];
    }
    return absl::OkStatus();
  }

  absl::Status QuantizeBlocks(const BlockJob& job) override {
    if (job.count() == 0) return absl::OkStatus();
    const bool bypass_cache =
        job.out != job.values && job.count() * SizeOf(job.format.dtype) >= kBypassCacheBytes;
    const int64_t rows =
        CeilDiv(job.rows, ThreadsFor(job.count()) * job.block_rows) * job.block_rows;
    OnThreads(CeilDiv(job.rows, rows), [&](int64_t index) {
      QuantizeBlocksOnThisThread(simd_, job.Rows(index * rows, rows), bypass_cache);
      hwy::FlushStream();
    });
    return absl::OkStatus();
  }

 private:
  int64_t ThreadsFor(int64_t value_count) const {
    return std::clamp<int64_t>(value_count / options_.min_values_per_thread, 1,
                               options_.max_threads);
  }

  CpuOptions options_;
  const Simd simd_ = Simd::Best();
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend(CpuOptions options) {
  return std::make_unique<CpuBackend>(options);
}

Backend& BackendOfThisThread() {
  static Backend* const backend = NewCpuBackend({.max_threads = 1}).release();
  return *backend;
}

}  // namespace calibrant
