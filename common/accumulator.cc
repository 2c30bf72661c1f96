#include "common/accumulator.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "common/gpu_summary.h"
#include "kernels/base/default_arithmetic.h"
#include "kernels/base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/quantize/trials.h"
#include "kernels/summary/encoding.h"

namespace calibrant {
namespace {

// Of the buffer that strided values pass through. It stays in the cache.
constexpr int64_t kGatherBytes = 256 << 10;

// Transposes `view` into the order of its memory, and moves `axis` along.
void SortAxes(TensorView& view, std::optional<int>& axis) {
  if (view.strides.empty()) return;
  const TensorView given = view;
  std::vector<int> order(given.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return given.strides[i]; });
  for (size_t i = 0; i < order.size(); ++i) {
    view.shape[i] = given.shape[order[i]];
    view.strides[i] = given.strides[order[i]];
  }
  if (axis) axis = static_cast<int>(std::ranges::find(order, *axis) - order.begin());
}

}  // namespace

absl::Status CheckSummary(const Summary& summary, const Settings& settings, int64_t settled_count) {
  const int64_t count = std::ssize(summary.channels);
  if (count == 0) return absl::OkStatus();
  if (!settings.axis) settled_count = 1;
  if (settled_count != 0 && count != settled_count) {
    return InvalidArgument("the summary has {} channels, and the tensor has {}", count,
                           settled_count);
  }
  RETURN_IF_ERROR(Settings::CheckChannels(count));
  if (std::ssize(summary.histograms) != HistogramCount(settings.histogram, count)) {
    return InvalidArgument("the summary has {} histograms, which does not fit histogram={}",
                           summary.histograms.size(), NameOf(settings.histogram));
  }
  if (!summary.trials.empty() && summary.trials.size() != settings.trials.size()) {
    return InvalidArgument("the summary has {} trials, and the tensor has {}",
                           summary.trials.size(), settings.trials.size());
  }
  return absl::OkStatus();
}

std::string EncodeClientSummary(const Summary& summary) {
  return summary.channels.empty() ? std::string() : Encode(summary);
}

Accumulator::Accumulator(Settings settings) : settings_(std::move(settings)) {}
Accumulator::~Accumulator() = default;

Accumulator::Accumulator(const Accumulator& other)
    : settings_(other.settings_), loss_(other.Collect()), summary_(other.summary_) {}

Accumulator::Accumulator(Accumulator&& other) noexcept = default;

Accumulator& Accumulator::operator=(Accumulator other) noexcept {
  settings_ = std::move(other.settings_);
  summary_ = std::move(other.summary_);
  loss_ = std::move(other.loss_);
  on_gpus_ = std::move(other.on_gpus_);
  return *this;
}

absl::StatusOr<Summary> Accumulator::Summarize(Batch batch) const {
  const DefaultArithmetic arithmetic;
  TensorView& values = batch.values;
  ASSIGN_OR_RETURN(std::optional<int> axis, batch.ChannelAxis(settings_));
  ASSIGN_OR_RETURN(const std::optional<Selection> selection, batch.ToSelection());
  const int64_t count = ElementCount(values.shape);
  if (count == 0) return Summary();

  // A trial's blocks follow the tensor's own order of axes.
  std::vector<std::byte> in_order;
  if (!settings_.trials.empty() && !values.IsRowMajor()) {
    in_order.resize(count * SizeOf(values.dtype));
    values.CopyTo(0, count, in_order.data());
    values = {values.dtype, in_order.data(), values.shape};
  }
  if (!selection && settings_.trials.empty()) SortAxes(values, axis);
  ChannelLayout layout;
  if (axis) {
    ASSIGN_OR_RETURN(layout, LayoutAlong(*axis, values.shape));
  }
  Summary summary = Summary::Empty(layout.channels, settings_.histogram);
  const Filter filter = {selection ? &*selection : nullptr,
                         settings_.valid_range.value_or(ValidRange())};
  if (values.IsRowMajor()) {
    RETURN_IF_ERROR(BackendOfThisThread().Summarize({values.dtype, values.data, count, 0, layout},
                                                    filter, summary));
  } else {
    const int64_t step = std::min(count, kGatherBytes / SizeOf(values.dtype));
    std::vector<std::byte> buffer(step * SizeOf(values.dtype));
    for (int64_t first = 0; first < count; first += step) {
      const Slice part = {values.dtype, buffer.data(), std::min(step, count - first), first,
                          layout};
      values.CopyTo(first, part.count, buffer.data());
      RETURN_IF_ERROR(BackendOfThisThread().Summarize(part, filter, summary));
    }
  }
  RETURN_IF_ERROR(MeasureTrials(settings_.trials,
                                {values.dtype, values.data, values.shape, axis.value_or(0), filter},
                                summary));
  return summary.HasValues() ? std::move(summary) : Summary();
}

absl::Status Accumulator::CheckAdd(const Summary& summary) const {
  RETURN_IF_ERROR(CheckSummary(summary, settings_, SettledChannels()));
  if (summary.Total().total() < kMaxSummaryValues - summary_.Total().total())
    return absl::OkStatus();
  return ResourceExhausted("it would have 2^53 values or more, which one summary cannot hold");
}

absl::Status Accumulator::Add(Summary summary) {
  RETURN_IF_ERROR(CheckAdd(summary));
  Merge(std::move(summary));
  return absl::OkStatus();
}

absl::Status Accumulator::Add(const CudaBatchView& batch) {
  RETURN_IF_ERROR(loss_);
  const Shape& shape = batch.whole.values.shape;
  ASSIGN_OR_RETURN(const std::optional<int> axis, batch.whole.ChannelAxis(settings_));
  if (ElementCount(shape) == 0) return absl::OkStatus();
  if (axis) RETURN_IF_ERROR(CheckChannelCount(shape, *axis, shape[*axis], SettledChannels()));
  if (on_gpus_ == nullptr) on_gpus_ = std::make_unique<GpuSummary>();
  absl::Status status = on_gpus_->Add(batch, axis, settings_);
  if (absl::IsDataLoss(status))
    status = loss_ = Annotate(status, "the GPU failed in the middle of a batch");
  return status;
}

void Accumulator::StartCollecting() const {
  if (on_gpus_ != nullptr) on_gpus_->StartDrain();
}

absl::Status Accumulator::Collect() const {
  if (on_gpus_ == nullptr || !loss_.ok()) return loss_;
  const DefaultArithmetic arithmetic;
  absl::Status status = on_gpus_->Drain([&](Summary drained) { Merge(std::move(drained)); });
  if (absl::IsDataLoss(status)) loss_ = status;
  return status;
}

const Summary& Accumulator::summary() const {
  Collect().IgnoreError();
  return summary_;
}

absl::Status Accumulator::Clear() {
  // Draining, unlike starting anew, keeps the state that CUDA graphs add to.
  absl::Status status = on_gpus_ != nullptr
                            ? on_gpus_->Drain([&](Summary drained) { Merge(std::move(drained)); })
                            : absl::OkStatus();
  if (!status.ok() && !absl::IsDataLoss(status)) return status;
  summary_ = {};
  return loss_ = absl::OkStatus();
}

int64_t Accumulator::SettledChannels() const {
  const bool is_on_gpus = summary_.channels.empty() && on_gpus_ != nullptr;
  return is_on_gpus ? on_gpus_->channels() : std::ssize(summary_.channels);
}

void Accumulator::Merge(Summary summary) const {
  const DefaultArithmetic arithmetic;
  if (summary_.channels.empty()) {
    summary_ = std::move(summary);
  } else if (!summary.channels.empty()) {
    summary_.Merge(summary);
  }
}

}  // namespace calibrant
