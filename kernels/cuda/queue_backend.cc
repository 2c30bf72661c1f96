#include "kernels/cuda/queue_backend.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/base/status.h"
#include "kernels/scalar/bin.h"
#include "kernels/tensor/tensor.h"

namespace calibrant::cuda {
namespace {

using Buffer = Queue::Buffer;

// Takes up a piece's results, once its queue has finished.
using Collect = std::function<void()>;

enum Slot { kValues, kTiles, kKeep, kBins, kGrids = kKeep, kUpstream = kBins };

absl::StatusOr<Buffer> Send(Queue& queue, Slot slot, const void* data, int64_t bytes) {
  ASSIGN_OR_RETURN(const Buffer buffer, queue.Reserve(slot, bytes));
  std::memcpy(buffer.host, data, bytes);
  RETURN_IF_ERROR(queue.Upload(buffer));
  return buffer;
}

template <typename T>
absl::StatusOr<Buffer> ReserveFor(Queue& queue, Slot slot, int64_t count) {
  return queue.Reserve(slot, count * int64_t{sizeof(T)});
}

// Puts the shared window from 20 binades below a sample's median magnitude to
// 12 above it. Only speed depends on this.
int ChooseWindowStart(const Slice& piece) {
  std::vector<int> magnitudes;
  for (int64_t i = 0; i < piece.count; i += CeilDiv(piece.count, 61)) {
    float x = 0;
    WidenTo(piece.dtype, piece.At(i), 1, &x);
    if (x != 0 && ValidRange().Holds(x)) magnitudes.push_back(std::abs(BinOf(x)));
  }
  if (magnitudes.empty()) magnitudes.push_back(BinOf(1));
  const auto median = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, median);
  return std::clamp(*median - kWindowBins * 5 / 8, 0, kMaxBin + 1 - kWindowBins);
}

void CollectMoments(const Tiling& tiling, const TileSummary* tiles, Summary& summary) {
  for (int64_t i = 0; i < tiling.size(); ++i) {
    const Tallies tallies = tiles[i].tallies;
    Moments& moments = summary.channels[tiling[i].channel];
    if (const int count = tallies.Of(ValueKind::kCounted)) moments.Add(count, tiles[i].sums);
    moments.nan_count += tallies.Of(ValueKind::kNan);
    moments.inf_count += tallies.Of(ValueKind::kInfinite);
    moments.excluded_count += tallies.Of(ValueKind::kExcluded);
  }
}

void CollectChannelBins(const Tiling& tiling, const int16_t* bins, Summary& summary) {
  for (int64_t index = 0; index < tiling.size(); ++index) {
    const Tile tile = tiling[index];
    for (int64_t i = tile.begin; i < tile.end; i += tile.stride) {
      if (bins[i] != kNoBin) summary.histograms[tile.channel].Add(bins[i]);
    }
  }
}

absl::StatusOr<Collect> StartSummarize(Queue& queue, const Slice& piece, const Filter& filter,
                                       Summary& summary) {
  const Tiling tiling(piece.layout, piece.first, piece.count);
  ASSIGN_OR_RETURN(const Buffer values, Send(queue, kValues, piece.data, piece.bytes()));
  ASSIGN_OR_RETURN(const Buffer tiles, ReserveFor<TileSummary>(queue, kTiles, tiling.size()));
  Buffer keep;
  if (filter.selection != nullptr) {
    ASSIGN_OR_RETURN(keep, queue.Reserve(kKeep, piece.count));
    filter.selection->Expand(piece.first, piece.count, static_cast<uint8_t*>(keep.host));
    RETURN_IF_ERROR(queue.Upload(keep));
  }
  Buffer table;
  Buffer bins;
  if (summary.histograms.size() == 1) {
    ASSIGN_OR_RETURN(table, ReserveFor<uint32_t>(queue, kBins, kBinTableSize));
    RETURN_IF_ERROR(queue.ZeroOnDevice(table));
  } else if (summary.histograms.size() > 1) {
    ASSIGN_OR_RETURN(bins, ReserveFor<int16_t>(queue, kBins, piece.count));
  }
  RETURN_IF_ERROR(queue.Launch(SummarizeArguments{.tiling = tiling,
                                                  .dtype = piece.dtype,
                                                  .values = values.device,
                                                  .keep = static_cast<uint8_t*>(keep.device),
                                                  .valid_range = filter.valid_range,
                                                  .tiles = static_cast<TileSummary*>(tiles.device),
                                                  .table = static_cast<uint32_t*>(table.device),
                                                  .window_start = ChooseWindowStart(piece),
                                                  .bins = static_cast<int16_t*>(bins.device)}));
  for (const Buffer& result : {tiles, table, bins}) {
    if (result.bytes > 0) RETURN_IF_ERROR(queue.Download(result));
  }
  return [=, &summary] {
    CollectMoments(tiling, static_cast<TileSummary*>(tiles.host), summary);
    if (table.bytes > 0) summary.histograms[0].Drain(static_cast<uint32_t*>(table.host));
    if (bins.bytes > 0) CollectChannelBins(tiling, static_cast<int16_t*>(bins.host), summary);
  };
}

absl::StatusOr<Collect> StartQuantize(Queue& queue, const Slice& piece, std::span<const Grid> grids,
                                      void* out) {
  ASSIGN_OR_RETURN(const Buffer values, Send(queue, kValues, piece.data, piece.bytes()));
  ASSIGN_OR_RETURN(const Buffer sent_grids, Send(queue, kGrids, grids.data(), grids.size_bytes()));
  RETURN_IF_ERROR(queue.Launch(QuantizeArguments{.tiling = {piece.layout, piece.first, piece.count},
                                                 .dtype = piece.dtype,
                                                 .values = values.device,
                                                 .grids = static_cast<Grid*>(sent_grids.device),
                                                 .out = values.device}));
  RETURN_IF_ERROR(queue.Download(values));
  return [=] { std::memcpy(out, values.host, values.bytes); };
}

absl::StatusOr<Collect> StartGradient(Queue& queue, const Slice& piece, const void* upstream,
                                      std::span<const Grid> grids, void* out,
                                      std::span<RangeGradient> ranges) {
  const Tiling tiling(piece.layout, piece.first, piece.count);
  ASSIGN_OR_RETURN(const Buffer values, Send(queue, kValues, piece.data, piece.bytes()));
  ASSIGN_OR_RETURN(const Buffer gradients, Send(queue, kUpstream, upstream, piece.bytes()));
  ASSIGN_OR_RETURN(const Buffer sent_grids, Send(queue, kGrids, grids.data(), grids.size_bytes()));
  ASSIGN_OR_RETURN(const Buffer tiles, ReserveFor<RangeGradient>(queue, kTiles, tiling.size()));
  RETURN_IF_ERROR(
      queue.Launch(GradientArguments{.tiling = tiling,
                                     .dtype = piece.dtype,
                                     .values = values.device,
                                     .upstream = gradients.device,
                                     .grids = static_cast<Grid*>(sent_grids.device),
                                     .out = gradients.device,
                                     .tiles = static_cast<RangeGradient*>(tiles.device)}));
  RETURN_IF_ERROR(queue.Download(gradients));
  RETURN_IF_ERROR(queue.Download(tiles));
  return [=] {
    std::memcpy(out, gradients.host, gradients.bytes);
    for (int64_t i = 0; i < tiling.size(); ++i) {
      ranges[tiling[i].channel] += static_cast<RangeGradient*>(tiles.host)[i];
    }
  };
}

class QueueBackend final : public Backend {
 public:
  explicit QueueBackend(QueueBackendOptions options) : options_(std::move(options)) {}

  std::string device() const override { return options_.device; }
  std::string description() const override { return options_.description; }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    return Pipeline(slice, [&](Queue& queue, const Slice& piece) {
      return StartSummarize(queue, piece, filter, summary);
    });
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    return Pipeline(slice, [&](Queue& queue, const Slice& piece) {
      return StartQuantize(queue, piece, grids, piece.Within(slice, out));
    });
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    return Pipeline(slice, [&](Queue& queue, const Slice& piece) {
      return StartGradient(queue, piece, piece.Within(slice, upstream), grids,
                           piece.Within(slice, out), ranges);
    });
  }

 private:
  using QueuePair = std::array<std::unique_ptr<Queue>, 2>;

  // After an error the queues are destroyed, not reused.
  template <typename Start>
  absl::Status Pipeline(const Slice& slice, const Start& start) {
    ASSIGN_OR_RETURN(QueuePair queues, TakeQueues());
    std::array<Collect, 2> running;
    const int64_t pieces = CeilDiv(slice.count, options_.piece_values);
    for (int64_t i = 0; i < pieces + 2; ++i) {
      Queue& queue = *queues[i % 2];
      if (running[i % 2]) {
        RETURN_IF_ERROR(queue.Wait());
        std::exchange(running[i % 2], nullptr)();
      }
      if (i >= pieces) continue;
      ASSIGN_OR_RETURN(running[i % 2],
                       start(queue, slice.Sub(i * options_.piece_values, options_.piece_values)));
    }
    const std::lock_guard lock(mu_);
    idle_.push_back(std::move(queues));
    return absl::OkStatus();
  }

  absl::StatusOr<QueuePair> TakeQueues() {
    QueuePair queues;
    if (const std::lock_guard lock(mu_); !idle_.empty()) {
      queues = std::move(idle_.back());
      idle_.pop_back();
      return queues;
    }
    for (auto& queue : queues) {
      ASSIGN_OR_RETURN(queue, options_.new_queue());
    }
    return queues;
  }

  const QueueBackendOptions options_;
  std::mutex mu_;
  std::vector<QueuePair> idle_;  // At most a pair for each thread that calls.
};

}  // namespace

std::unique_ptr<Backend> NewQueueBackend(QueueBackendOptions options) {
  return std::make_unique<QueueBackend>(std::move(options));
}

}  // namespace calibrant::cuda
