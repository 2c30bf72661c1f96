#include "kernels/cuda/device_accumulator.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/blocks.h"
#include "kernels/scalar/bin.h"

namespace calibrant::cuda {
namespace {

// Channels are split into parts until there are this many slots, which keeps a GPU busy.
constexpr int64_t kWantedSlots = 16 << 10;
constexpr int64_t kMaxParts = 512;

// How many bins one drain has room for. More take several.
constexpr int64_t kPackedBinsPerTable = 8 << 10;
constexpr int64_t kMaxPackedBins = 1 << 20;

}  // namespace

struct DeviceAccumulator::Memory {
  Buffer state;   // The tables, the slots, the drain's cursor and the trials' sums.
  Buffer outbox;  // Pinned: what a drain gives. The kernel writes straight into it.
};

absl::StatusOr<std::unique_ptr<DeviceAccumulator>> DeviceAccumulator::Create(
    Gpu& gpu, int64_t channels, HistogramMode mode, std::vector<Recipe> trials) {
  gpu.ReleaseFinished();
  ASSIGN_OR_RETURN(Event latest, Event::Create(gpu.context()));
  std::unique_ptr<DeviceAccumulator> accumulator(
      new DeviceAccumulator(gpu, channels, mode, std::move(trials), std::move(latest)));
  RETURN_IF_ERROR(accumulator->Allocate());
  return accumulator;
}

DeviceAccumulator::DeviceAccumulator(Gpu& gpu, int64_t channels, HistogramMode mode,
                                     std::vector<Recipe> trials, Event latest)
    : gpu_(gpu),
      channels_(channels),
      mode_(mode),
      trials_(std::move(trials)),
      parts_(std::clamp<int64_t>(kWantedSlots / channels, 1, kMaxParts)),
      tables_(std::max<int64_t>(HistogramCount(mode, channels), 1)),
      latest_(std::move(latest)) {}

DeviceAccumulator::~DeviceAccumulator() {
  if (memory_ == nullptr) return;
  if (in_graph_ || !fault_.ok()) {
    // There is no telling when the GPU last writes to it, so nothing else can have it.
    gpu_.KeepForGood(std::move(memory_));
  } else if (may_hold_values_) {
    gpu_.KeepUntil(std::move(latest_), std::move(memory_));
  } else {
    memory_->state->is_zero = is_cleared_;
  }
}

absl::Status DeviceAccumulator::Allocate() {
  const int64_t entries = tables_ * kBinTableSize;
  const int64_t capacity = std::min(tables_ * kPackedBinsPerTable, kMaxPackedBins);
  const int64_t slots_at = entries * int64_t{sizeof(uint64_t)};
  const int64_t cursor_at = slots_at + parts_ * channels_ * int64_t{sizeof(Moments)};
  const int64_t count_at = channels_ * int64_t{sizeof(Moments)};
  const int64_t trial_bytes = std::ssize(trials_) * int64_t{sizeof(TrialSums)};
  const int64_t packed_at = count_at + 8 + trial_bytes;
  MemoryPool& pool = gpu_.memory();
  ASSIGN_OR_RETURN(Buffer state,
                   pool.Allocate(MemoryKind::kDevice, cursor_at + 8 + trial_bytes, true));
  ASSIGN_OR_RETURN(Buffer outbox, pool.Allocate(MemoryKind::kPinned, packed_at + 8 * capacity));

  const int64_t span = channels_ >= kWarpThreads ? kWarpThreads : 1;
  layout_ = {
      .tasks = {Divisor(span), Divisor(CeilDiv(channels_, span))},
      .channels = static_cast<uint32_t>(channels_),
      .parts = static_cast<uint32_t>(parts_),
      .slots = state->As<Moments>(slots_at),
      .moments = outbox->As<Moments>(),
      .tables = state->As<uint64_t>(),
      .packed = outbox->As<uint64_t>(packed_at),
      .capacity = static_cast<uint32_t>(capacity),
      .index_bits = static_cast<uint32_t>(std::bit_width(static_cast<uint64_t>(entries - 1))),
      .cursor = state->As<uint32_t>(cursor_at)};
  packed_count_ = outbox->As<uint32_t>(count_at);
  trial_sums_ = state->As<TrialSums>(cursor_at + 8);
  drained_sums_ = outbox->As<TrialSums>(count_at + 8);
  is_cleared_ = std::exchange(state->is_zero, false);
  memory_ = std::make_unique<Memory>(Memory{std::move(state), std::move(outbox)});
  return absl::OkStatus();
}

absl::Status DeviceAccumulator::Add(const Box& box, StreamHandle stream) {
  if (ElementCount(box.values.shape) == 0) return absl::OkStatus();
  if (!fault_.ok()) return DataLoss("{}", MessageOf(fault_));
  ASSIGN_OR_RETURN(const bool capturing, gpu_.context().IsCapturing(stream));
  if (capturing && !is_capturable())
    return Internal("an accumulator's first use cannot be captured");
  in_graph_ |= capturing;
  added_since_drain_ = true;
  const int64_t launches_before = launches_;
  absl::Status status = capturing ? Launch(box, stream) : AddOutsideGraph(box, stream);
  if (status.ok() || launches_ == launches_before) return status;
  return fault_ = DataLoss("{}", MessageOf(status));
}

absl::Status DeviceAccumulator::AddOutsideGraph(const Box& box, StreamHandle stream) {
  if (may_hold_values_) RETURN_IF_ERROR(latest_.Precede(stream));
  if (!is_cleared_) {
    const MemoryPool::Block& state = *memory_->state;
    RETURN_IF_ERROR(
        gpu_.context().Call(&Driver::cuMemsetD8Async, state.data, 0, state.bytes, stream));
  }
  is_cleared_ = may_hold_values_ = true;
  absl::Status status = Launch(box, stream);
  if (absl::Status recorded = latest_.Record(stream); !recorded.ok())
    status = fault_ = DataLoss("{}", MessageOf(recorded));
  return status;
}

absl::Status DeviceAccumulator::Launch(const Box& box, StreamHandle stream) {
  const Shape& shape = box.values.shape;
  if (ElementCount(shape) > kMaxLaunchValues) {
    const auto axis = static_cast<int>(std::ranges::max_element(shape) - shape.begin());
    RETURN_IF_ERROR(Launch(box.Cut(axis, 0, shape[axis] / 2), stream));
    return Launch(box.Cut(axis, shape[axis] / 2, shape[axis]), stream);
  }
  SummaryPlan plan = PlanSummary(box, /*table_per_channel=*/tables_ > 1);
  ASSIGN_OR_RETURN(const Kernel kernel, gpu_.FindKernel(plan.kernel));
  plan.Share(kernel.resident_blocks, parts_);
  SummarizeArguments& arguments = plan.arguments;
  arguments.slots = layout_.slots + box.first_channel;
  arguments.slot_stride = channels_;
  arguments.tables = layout_.tables + (tables_ > 1 ? box.first_channel * kBinTableSize : 0);
  RETURN_IF_ERROR(gpu_.Launch(kernel, kernel.AtOnce(arguments.tasks.count()), stream, arguments));
  ++launches_;
  // The cursor has eight bytes and needs four.
  auto* scratch = reinterpret_cast<float*>(layout_.cursor + 1);
  for (size_t i = 0; i < trials_.size(); ++i)
    RETURN_IF_ERROR(LaunchTrial(gpu_, box, trials_[i], trial_sums_ + i, scratch, stream));
  return absl::OkStatus();
}

void DeviceAccumulator::StartDrain() {
  // A graph's replays go unnoticed, so there is no telling whether an early drain has them all.
  if (fault_.ok() && may_hold_values_ && !in_graph_ && !is_draining_) fault_ = QueueDrain();
}

absl::Status DeviceAccumulator::QueueDrain() {
  const Context& context = gpu_.context();
  StreamHandle stream = gpu_.side_stream();
  is_draining_ = true;
  added_since_drain_ = false;
  RETURN_IF_ERROR(latest_.Precede(stream));
  ASSIGN_OR_RETURN(const Kernel kernel, gpu_.FindKernel("drain"));
  absl::Status status =
      gpu_.Launch(kernel, tables_ * kBinTableSize / kDrainBlockEntries, stream, layout_);
  // The trials' sums follow the cursor, on the GPU and on the host.
  const size_t bytes = 8 + trials_.size() * sizeof(TrialSums);
  status.Update(
      context.Call(&Driver::cuMemcpyDtoHAsync_v2, packed_count_, layout_.cursor, bytes, stream));
  status.Update(context.Call(&Driver::cuMemsetD8Async, layout_.cursor, 0, bytes, stream));
  status.Update(latest_.Record(stream));
  return status;
}

absl::StatusOr<Summary> DeviceAccumulator::Drain() {
  Summary summary = Summary::Empty(channels_, mode_);
  if (in_graph_ && fault_.ok()) {
    // Replays record no event, and may be on any stream.
    const int result = gpu_.context().Try(&Driver::cuCtxSynchronize);
    if (result == kErrorUnsupportedInCapture)
      return Unimplemented("it cannot be read while a CUDA graph is being captured");
    if (result != kSuccess) fault_ = Internal("CUDA error {} in cuCtxSynchronize", result);
  }
  int64_t binned = 0;
  for (bool more = may_hold_values(); more; is_draining_ = false) {
    if (fault_.ok() && !is_draining_) fault_ = QueueDrain();
    if (fault_.ok()) fault_ = latest_.Wait();
    RETURN_IF_ERROR(fault_);
    binned += Unpack(summary);
    more = added_since_drain_ || *packed_count_ > layout_.capacity;
  }
  may_hold_values_ = false;
  gpu_.ReleaseFinished();
  // Bins are counted atomically and slots are not, so this is how a race would show.
  if (const int64_t count = summary.Total().count; count != binned) {
    return DataLoss(
        "the GPU counted {} values and binned {}; did a CUDA graph observe it on two streams at "
        "once?",
        count, binned);
  }
  return summary;
}

// Adds what a drain has left in the outbox. Returns how many values its bins hold.
int64_t DeviceAccumulator::Unpack(Summary& summary) const {
  for (int64_t i = 0; i < channels_; ++i) summary.channels[i].Merge(layout_.moments[i]);
  MergeTrials(summary.trials, {drained_sums_, drained_sums_ + trials_.size()});
  const bool are_few =
      summary.Total().count / tables_ < static_cast<int64_t>(Histogram::kMaxListed);
  const uint32_t index_bits = layout_.index_bits;
  const std::span<Histogram> histograms = summary.histograms;
  int64_t binned = 0;
  for (const uint64_t packed :
       std::span(layout_.packed, std::min(*packed_count_, layout_.capacity))) {
    const auto count = static_cast<int64_t>(packed >> index_bits);
    const uint64_t index = packed - (packed >> index_bits << index_bits);
    binned += count;
    if (index / kBinTableSize >= histograms.size()) continue;
    Histogram& histogram = histograms[index / kBinTableSize];
    const int bin = static_cast<int>(index % kBinTableSize) - kBinTableZero;
    if (are_few) {  // Listing them takes less time and memory than their pages would.
      for (int64_t i = 0; i < count; ++i) histogram.Add(bin);
    } else {
      histogram.Add(bin, count);
    }
  }
  return binned;
}

}  // namespace calibrant::cuda
