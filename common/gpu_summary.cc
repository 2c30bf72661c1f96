#include "common/gpu_summary.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/cuda/blocks.h"
#include "kernels/self_check.h"

namespace calibrant {
namespace {

using cuda::Gpu;

// Nothing has been counted, and the batch itself is sound.
absl::Status AsUnavailable(const absl::Status& status) {
  const bool is_callers = absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
  return status.ok() || is_callers ? status : Unavailable("{}", MessageOf(status));
}

absl::Status CheckAligned(const TensorView& view) {
  if (reinterpret_cast<uintptr_t>(view.data) % SizeOf(view.dtype) == 0) return absl::OkStatus();
  return InvalidArgument("its address is not a multiple of the size of {}; pass an aligned copy",
                         NameOf(view.dtype));
}

absl::Status CheckTrialsFit(const CudaBatchView& batch, const Settings& settings) {
  if (settings.trials.empty()) return absl::OkStatus();
  if (batch.shards.size() > 1 || ElementCount(batch.whole.values.shape) > cuda::kMaxLaunchValues)
    return Unavailable("its trials need it whole on one GPU, with at most 2^30 values");
  const auto other = std::ranges::find_if_not(settings.trials, cuda::CanTryOnGpu);
  if (other == settings.trials.end()) return absl::OkStatus();
  return Unavailable("its trial ({}) needs a range, which the host finds", other->ToString());
}

// What a kernel reads beside the caller's memory.
struct Staged {
  std::shared_ptr<const void> owner;
  std::vector<cuda::Buffer> buffers;

  // Queues a copy of a host mask. Returns a view of the copy.
  absl::StatusOr<TensorView> Upload(Gpu& gpu, const Selection::Mask& mask,
                                    cuda::StreamHandle stream) {
    const auto bytes = static_cast<int64_t>(std::bit_ceil(mask.keep.size()));
    for (const cuda::MemoryKind kind : {cuda::MemoryKind::kPinned, cuda::MemoryKind::kDevice}) {
      ASSIGN_OR_RETURN(buffers.emplace_back(), gpu.memory().Allocate(kind, bytes));
    }
    void* pinned = std::memcpy(buffers.rbegin()[1]->data, mask.keep.data(), mask.keep.size());
    RETURN_IF_ERROR(gpu.context().Call(&cuda::Driver::cuMemcpyHtoDAsync_v2, buffers.back()->data,
                                       pinned, mask.keep.size(), stream));
    return TensorView::Of(buffers.back()->As<uint8_t>(), mask.shape);
  }
};

// The batch's masks in the GPU's memory, each as a view of the whole tensor's shape.
absl::StatusOr<std::vector<TensorView>> MasksOn(Gpu& gpu, BatchView whole,
                                                cuda::StreamHandle stream, bool capturing,
                                                Staged& staged) {
  std::vector<TensorView> masks;
  const Shape& shape = whole.values.shape;
  ASSIGN_OR_RETURN(const Gpu* mask_gpu, whole.mask ? Gpu::Holding(whole.mask->data) : nullptr);
  if (mask_gpu != nullptr) {
    if (mask_gpu != &gpu)
      return InvalidArgument("it is on GPU {}, and its mask on GPU {}", gpu.ordinal(),
                             mask_gpu->ordinal());
    RETURN_IF_ERROR(Annotate(CheckAligned(*whole.mask), "mask"));
    ASSIGN_OR_RETURN(masks.emplace_back(),
                     BroadcastMask(*std::exchange(whole.mask, std::nullopt), shape,
                                   std::exchange(whole.selection.mask_axes, {})));
  }
  ASSIGN_OR_RETURN(const std::optional<Selection> selection, whole.ToSelection());
  if (!selection) return masks;
  if (capturing)
    return Unimplemented(
        "a CUDA graph cannot capture lengths or a host mask; pass a mask on the GPU");
  for (const auto& [mask, axes] : selection->AsMasks()) {
    ASSIGN_OR_RETURN(const TensorView copy, staged.Upload(gpu, mask, stream));
    ASSIGN_OR_RETURN(masks.emplace_back(), BroadcastMask(copy, shape, axes));
  }
  return masks;
}

}  // namespace

absl::Status GpuSummary::Add(const CudaBatchView& batch, std::optional<int> axis,
                             const Settings& settings) {
  // All that is likely to fail comes before the first launch.
  absl::Status status = CheckTrialsFit(batch, settings);
  std::vector<Prepared> shards;
  for (const CudaBatchView::Shard& shard : batch.shards) {
    if (status.ok() && ElementCount(shard.tensor.view.shape) > 0)
      status = AsUnavailable(Prepare(batch, shard, axis, settings, shards.emplace_back()));
  }
  for (const Prepared& shard : shards) {
    if (!status.ok()) break;
    status = shard.accumulator->Add(shard.box, shard.stream);
    if (status.ok()) continue;
    const bool is_half_counted = absl::IsDataLoss(status) || &shard != shards.data();
    status = is_half_counted ? DataLoss("{}", MessageOf(status)) : AsUnavailable(status);
  }
  for (Prepared& shard : shards) {
    if (shard.kept != nullptr) shard.gpu->KeepUntilDone(shard.stream, std::move(shard.kept));
  }
  return status;
}

absl::Status GpuSummary::Prepare(const CudaBatchView& batch, const CudaBatchView::Shard& shard,
                                 std::optional<int> axis, const Settings& settings, Prepared& out) {
  const TensorView& values = shard.tensor.view;
  RETURN_IF_ERROR(CheckAligned(values));
  ASSIGN_OR_RETURN(out.gpu, Gpu::Holding(values.data));
  if (out.gpu == nullptr) return InvalidArgument("its values are not in a GPU's memory");
  out.gpu->ReleaseFinished();
  out.stream = shard.tensor.stream;
  ASSIGN_OR_RETURN(const bool capturing, out.gpu->context().IsCapturing(out.stream));
  const int64_t channels = axis ? batch.whole.values.shape[*axis] : 1;
  ASSIGN_OR_RETURN(out.accumulator, AccumulatorOn(*out.gpu, channels, settings, capturing));

  // A graph's tensors are the program's to keep.
  const auto staged = std::make_shared<Staged>(Staged{capturing ? nullptr : batch.owner});
  absl::StatusOr<std::vector<TensorView>> masks =
      MasksOn(*out.gpu, batch.whole, out.stream, capturing, *staged);
  if (staged->owner != nullptr || !staged->buffers.empty()) out.kept = staged;
  RETURN_IF_ERROR(masks.status());
  for (int i = 0; i < std::ssize(shard.origin); ++i) {
    for (TensorView& mask : *masks)
      mask = mask.Cut(i, shard.origin[i], shard.origin[i] + values.shape[i]);
  }
  out.box = {values, axis, axis && !shard.origin.empty() ? shard.origin[*axis] : 0,
             *std::move(masks), settings.valid_range.value_or(ValidRange())};
  return absl::OkStatus();
}

absl::StatusOr<cuda::DeviceAccumulator*> GpuSummary::AccumulatorOn(Gpu& gpu, int64_t channels,
                                                                   const Settings& settings,
                                                                   bool capturing) {
  const auto found = std::ranges::find_if(accumulators_, [&](const auto& each) {
    return &each->gpu() == &gpu && each->channels() == channels;
  });
  if (capturing && (found == accumulators_.end() || !(*found)->is_capturable())) {
    return Unimplemented(
        "a CUDA graph cannot capture its first batch; observe it with a Collector, once before the "
        "capture and then inside it");
  }
  if (found != accumulators_.end()) return found->get();
  RETURN_IF_ERROR(CheckGpuOnce(gpu));
  ASSIGN_OR_RETURN(auto created, cuda::DeviceAccumulator::Create(gpu, channels, settings.histogram,
                                                                 settings.trials));
  return accumulators_.emplace_back(std::move(created)).get();
}

int64_t GpuSummary::channels() const {
  const auto found = std::ranges::find_if(accumulators_, &cuda::DeviceAccumulator::may_hold_values);
  return found == accumulators_.end() ? 0 : (*found)->channels();
}

void GpuSummary::StartDrain() {
  for (const auto& accumulator : accumulators_) accumulator->StartDrain();
}

absl::Status GpuSummary::Drain(const std::function<void(Summary)>& take) {
  StartDrain();
  absl::Status status;
  for (const auto& accumulator : accumulators_) {
    if (!accumulator->may_hold_values()) continue;
    absl::StatusOr<Summary> summary = accumulator->Drain();
    if (summary.ok()) {
      if (summary->HasValues()) take(*std::move(summary));
    } else if (absl::IsUnimplemented(summary.status())) {
      status.Update(summary.status());
    } else {
      status = DataLoss("its summary was lost on the GPU: {}", MessageOf(summary.status()));
    }
  }
  std::erase_if(accumulators_, [](const auto& each) { return each->is_spent(); });
  return status;
}

}  // namespace calibrant
