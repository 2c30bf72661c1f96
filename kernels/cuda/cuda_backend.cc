#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/blocks.h"
#include "kernels/cuda/device_accumulator.h"
#include "kernels/cuda/lanes.h"
#include "kernels/cuda/quantize.h"

namespace calibrant::cuda {
namespace {

constexpr int kLaneCount = 4;
constexpr int64_t kSecondHalf = Lane::kHalfBytes;

// The slices, cut so that each piece fits a lane.
std::vector<Slice> PiecesOf(std::span<const Slice> slices) {
  std::vector<Slice> pieces;
  for (const Slice& slice : slices) {
    const int64_t size = Lane::kHalfBytes / SizeOf(slice.dtype);
    for (int64_t i = 0; i < slice.count; i += size) pieces.push_back(slice.Sub(i, size));
  }
  return pieces;
}

Slice MovedTo(void* data, Slice slice) {
  slice.data = data;
  return slice;
}

// Queues a copy of host memory to the GPU, through the lane's pinned buffer at `offset`.
absl::Status Stage(const Lane& lane, int64_t offset, const void* from, void* to, int64_t bytes) {
  std::memcpy(lane.pinned->data + offset, from, bytes);
  return lane.Upload(offset, to, bytes);
}

// A slice may start and end anywhere. This cuts it into at most five boxes of [rows, channels,
// run]: part of a run, whole runs, whole rows, whole runs, and part of a run. `keep` has a byte for
// each value, or is null.
std::vector<Box> BoxesOf(const Slice& slice, const uint8_t* keep, ValidRange valid_range) {
  const int64_t channels = slice.layout.channels;
  const int64_t inner = channels == 1 ? slice.count : slice.layout.inner;
  const int64_t first = channels == 1 ? 0 : slice.first;
  std::vector<Box> boxes;
  for (int64_t i = 0; i < slice.count; i += ElementCount(boxes.back().values.shape)) {
    const int64_t left = slice.count - i;
    const int64_t channel = (first + i) / inner % channels;
    const int64_t length = std::min(inner - (first + i) % inner, left);
    const int64_t runs = length == inner ? std::min(channels - channel, left / inner) : 1;
    const int64_t rows = length == inner && runs == channels ? left / (channels * inner) : 1;
    const Shape shape = {rows, runs, length};
    boxes.push_back({{slice.dtype, slice.At(i), shape}, 1, channel, {}, valid_range});
    if (keep != nullptr) boxes.back().masks = {TensorView::Of(keep + i, shape)};
  }
  return boxes;
}

// Sizes are rounded up, so that buffers can be used again.
absl::StatusOr<Buffer> AllocateAtLeast(Gpu& gpu, int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes / 8 + 4096)));
  return gpu.memory().Allocate(MemoryKind::kDevice, CeilDiv(bytes + 1, step) * step);
}

// Copies between the host and the GPU, past the lanes. The copy is complete on return.
template <typename Copy>
absl::Status CopyNow(Gpu& gpu, Copy copy, void* to, const void* from, size_t bytes) {
  RETURN_IF_ERROR(gpu.context().Call(copy, to, from, bytes, gpu.side_stream()));
  return gpu.context().Call(&Driver::cuStreamSynchronize, gpu.side_stream());
}

template <typename T>
absl::StatusOr<Buffer> CopyToGpu(Gpu& gpu, std::span<T> values) {
  ASSIGN_OR_RETURN(Buffer buffer, AllocateAtLeast(gpu, values.size_bytes()));
  RETURN_IF_ERROR(CopyNow(gpu, &Driver::cuMemcpyHtoDAsync_v2, buffer->data, values.data(),
                          values.size_bytes()));
  return buffer;
}

// What the back end and its batches share.
struct Device {
  Gpu& gpu;
  std::unique_ptr<Lanes> lanes;
  std::unique_ptr<Backend> cpu = NewCpuBackend();
};

// A batch's summary stays on the GPU until its last part has come. If the batch is to be quantized
// too, and there is room, its values stay there as well.
class CudaBatch final : public BatchPass {
 public:
  CudaBatch(const Device& device, std::unique_ptr<DeviceAccumulator> accumulator, Buffer resident)
      : device_(device), resident_(std::move(resident)), accumulator_(std::move(accumulator)) {}

  // A batch that was cut short may still be uploading.
  ~CudaBatch() override {
    if (resident_ != nullptr) accumulator_->Drain().IgnoreError();
  }

  absl::Status Summarize(const Slice& part, const Filter& filter) override {
    const std::vector<Slice> pieces = PiecesOf({&part, 1});
    return device_.lanes->Send(std::ssize(pieces), [&](int64_t index, const Lane& lane) {
      const Slice& piece = pieces[index];
      std::byte* values = PlaceOf(piece, lane);
      RETURN_IF_ERROR(Stage(lane, 0, piece.data, values, piece.bytes()));
      uint8_t* keep = filter.selection != nullptr ? lane.device->As<uint8_t>(kSecondHalf) : nullptr;
      if (keep != nullptr) {
        filter.selection->Expand(piece.first, piece.count, lane.pinned->As<uint8_t>(kSecondHalf));
        RETURN_IF_ERROR(lane.Upload(kSecondHalf, keep, piece.count));
      }
      for (const Box& box : BoxesOf(MovedTo(values, piece), keep, filter.valid_range))
        RETURN_IF_ERROR(accumulator_->Add(box, lane.stream.get()));
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Summary> TakeSummary() override { return accumulator_->Drain(); }

  absl::Status FakeQuantize(std::span<const Slice> parts, std::span<const Grid> grids) override {
    const std::vector<Slice> pieces = PiecesOf(parts);
    if (pieces.empty()) return absl::OkStatus();
    const absl::StatusOr<Buffer> sent = CopyToGpu(device_.gpu, grids);
    if (absl::IsResourceExhausted(sent.status()))
      return device_.cpu->Begin({})->FakeQuantize(parts, grids);
    RETURN_IF_ERROR(sent.status());
    const auto start = [&](int64_t index, const Lane& lane) {
      const Slice& piece = pieces[index];
      std::byte* values = PlaceOf(piece, lane);
      if (resident_ == nullptr) RETURN_IF_ERROR(Stage(lane, 0, piece.data, values, piece.bytes()));
      RETURN_IF_ERROR(LaunchQuantize(device_.gpu, MovedTo(values, piece),
                                     {grids[0].rule, (*sent)->As<Grid>()}, values,
                                     lane.stream.get()));
      return lane.Download(values, piece.bytes());
    };
    const auto finish = [&](int64_t index, const Lane& lane) {
      std::memcpy(const_cast<void*>(pieces[index].data), lane.pinned->data, pieces[index].bytes());
    };
    return device_.lanes->RoundTrip(std::ssize(pieces), start, finish);
  }

 private:
  // Where on the GPU the values of a piece go.
  std::byte* PlaceOf(const Slice& piece, const Lane& lane) const {
    if (resident_ == nullptr) return lane.device->data;
    return resident_->data + piece.first * SizeOf(piece.dtype);
  }

  const Device& device_;
  Buffer resident_;                                 // All the values, or null.
  std::unique_ptr<DeviceAccumulator> accumulator_;  // Null if the batch is only quantized.
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu& gpu, std::unique_ptr<Lanes> lanes) : device_{gpu, std::move(lanes)} {}

  std::string device() const override { return fmt::format("cuda:{}", device_.gpu.ordinal()); }
  std::string description() const override { return device_.gpu.model(); }

  std::unique_ptr<BatchPass> Begin(const BatchSpec& spec) override {
    if (!spec.histogram) return std::make_unique<CudaBatch>(device_, nullptr, nullptr);
    auto accumulator = DeviceAccumulator::Create(device_.gpu, spec.channels, *spec.histogram);
    // If the cause is a fault and not a lack of memory, the GPU's next work will report it.
    if (!accumulator.ok()) return device_.cpu->Begin(spec);
    absl::StatusOr<Buffer> resident =
        spec.quantize ? AllocateAtLeast(device_.gpu, spec.bytes) : nullptr;
    return std::make_unique<CudaBatch>(device_, *std::move(accumulator),
                                       std::move(resident).value_or(nullptr));
  }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    const auto batch = Begin({slice.bytes(), slice.layout.channels, summary.histogram_mode()});
    RETURN_IF_ERROR(batch->Summarize(slice, filter));
    ASSIGN_OR_RETURN(const Summary of_slice, batch->TakeSummary());
    summary.Merge(of_slice);
    return absl::OkStatus();
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    if (out != slice.data && slice.count > 0) std::memcpy(out, slice.data, slice.bytes());
    return Begin({})->FakeQuantize({{MovedTo(out, slice)}}, grids);
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    Gpu& gpu = device_.gpu;
    const absl::StatusOr<Buffer> sent = CopyToGpu(gpu, grids);
    const absl::StatusOr<Buffer> sums = sent.ok() ? CopyToGpu(gpu, ranges) : sent.status();
    if (absl::IsResourceExhausted(sums.status()))
      return device_.cpu->Gradient(slice, upstream, grids, out, ranges);
    RETURN_IF_ERROR(sums.status());

    const std::vector<Slice> pieces = PiecesOf({&slice, 1});
    const auto start = [&](int64_t index, const Lane& lane) {
      const Slice& piece = pieces[index];
      std::byte* values = lane.device->data;
      std::byte* gradient = values + kSecondHalf;
      RETURN_IF_ERROR(Stage(lane, 0, piece.data, values, piece.bytes()));
      RETURN_IF_ERROR(
          Stage(lane, kSecondHalf, piece.Within(slice, upstream), gradient, piece.bytes()));
      RETURN_IF_ERROR(LaunchGradient(gpu, MovedTo(values, piece), gradient,
                                     {grids[0].rule, (*sent)->As<Grid>()}, gradient,
                                     (*sums)->As<RangeGradient>(), lane.stream.get()));
      return lane.Download(gradient, piece.bytes());
    };
    const auto finish = [&](int64_t index, const Lane& lane) {
      std::memcpy(pieces[index].Within(slice, out), lane.pinned->data, pieces[index].bytes());
    };
    RETURN_IF_ERROR(device_.lanes->RoundTrip(std::ssize(pieces), start, finish));
    return CopyNow(gpu, &Driver::cuMemcpyDtoHAsync_v2, ranges.data(), (*sums)->data,
                   ranges.size_bytes());
  }

  // Blocks are not cut to fit the lanes, so the whole job goes to the GPU and back.
  absl::Status QuantizeBlocks(const BlockJob& job) override {
    if (job.count() == 0 || job.count() > kMaxLaunchValues) return device_.cpu->QuantizeBlocks(job);
    Gpu& gpu = device_.gpu;
    const int64_t bytes = job.count() * SizeOf(job.format.dtype);
    const int64_t scale_bytes = job.scales != nullptr ? job.block_count() * sizeof(BlockScale) : 0;
    const int64_t clipped_bytes = job.clipped != nullptr ? job.count() : 0;
    const int64_t scales_at = CeilDiv(bytes + clipped_bytes, kVectorBytes) * kVectorBytes;
    const absl::StatusOr<Buffer> memory = AllocateAtLeast(gpu, scales_at + scale_bytes);
    if (absl::IsResourceExhausted(memory.status())) return device_.cpu->QuantizeBlocks(job);
    RETURN_IF_ERROR(memory.status());

    BlockJob moved = job;
    std::byte* values = (*memory)->data;
    moved.values = values;
    if (job.out != nullptr) moved.out = values;
    if (job.clipped != nullptr) moved.clipped = (*memory)->As<uint8_t>(bytes);
    if (job.scales != nullptr) moved.scales = (*memory)->As<BlockScale>(scales_at);
    RETURN_IF_ERROR(CopyNow(gpu, &Driver::cuMemcpyHtoDAsync_v2, values, job.values, bytes));
    absl::Status status = LaunchBlocks(gpu, moved, nullptr, gpu.side_stream());
    const auto download = [&](void* to, const void* from, int64_t size) {
      if (to != nullptr) status.Update(CopyNow(gpu, &Driver::cuMemcpyDtoHAsync_v2, to, from, size));
    };
    download(job.out, moved.out, bytes);
    download(job.clipped, moved.clipped, clipped_bytes);
    download(job.scales, moved.scales, scale_bytes);
    return status;
  }

 private:
  const Device device_;
};

}  // namespace
}  // namespace calibrant::cuda

absl::StatusOr<std::unique_ptr<calibrant::Backend>> calibrant::NewCudaBackend(int ordinal) {
  ASSIGN_OR_RETURN(cuda::Gpu * gpu, cuda::Gpu::Open(ordinal));
  RETURN_IF_ERROR(gpu->FindKernel("drain").status());
  ASSIGN_OR_RETURN(auto lanes, cuda::Lanes::Create(*gpu, cuda::kLaneCount));
  return std::make_unique<cuda::CudaBackend>(*gpu, std::move(lanes));
}
