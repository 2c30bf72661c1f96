#include "common/accumulator.h"

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/summary/encoding.h"

namespace calibrant {
namespace {

// Of the buffer that strided values pass through. It stays in the cache.
constexpr int64_t kGatherBytes = 256 << 10;

// The caller has its own use for the other cores.
Backend& Kernels() {
  static Backend* const backend = NewCpuBackend({.max_threads = 1}).release();
  return *backend;
}

// A caller's thread may flush subnormals to zero, or round otherwise, and the kernels must not.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
};

bool IsRowMajor(const TensorView& view) {
  int64_t expected = 1;
  for (auto i = std::ssize(view.strides) - 1; i >= 0; expected *= view.shape[i--]) {
    if (view.shape[i] != 1 && view.strides[i] != expected) return false;
  }
  return true;
}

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

absl::StatusOr<std::optional<Selection>> SelectionOf(Accumulator::Batch& batch) {
  Selection::Options& options = batch.selection;
  if (const std::optional<TensorView>& mask = batch.mask) {
    RETURN_IF_ERROR(Annotate(ValidateShape(mask->shape), "mask"));
    Tensor dense = Tensor::Zeros(mask->dtype, mask->shape);
    mask->CopyTo(0, ElementCount(mask->shape), dense.data.data());
    options.mask = {.shape = mask->shape};
    AppendNonZero(mask->dtype, dense.data, options.mask->keep);
  }
  if (options.KeepsAll()) return std::nullopt;
  return Selection::Create(batch.values.shape, std::move(options));
}

}  // namespace

absl::Status CheckSummary(const Summary& summary, const Settings& settings, int64_t settled_count) {
  const int64_t count = std::ssize(summary.channels);
  if (count == 0) return absl::OkStatus();
  if (!settings.axis) settled_count = 1;
  if (settled_count != 0 && count != settled_count) {
    return InvalidArgument("the summary has {} channels, and the name has {}", count,
                           settled_count);
  }
  RETURN_IF_ERROR(settings.CheckChannels(count));
  if (std::ssize(summary.histograms) != HistogramCount(settings.histogram, count)) {
    return InvalidArgument("the summary has {} histograms, which does not fit histogram={}",
                           summary.histograms.size(), NameOf(settings.histogram));
  }
  return absl::OkStatus();
}

absl::StatusOr<Summary> Accumulator::Summarize(Batch batch) const {
  const DefaultArithmetic arithmetic;
  TensorView& values = batch.values;
  RETURN_IF_ERROR(ValidateShape(values.shape));
  RETURN_IF_ERROR(settings_.CheckBatchAxis(batch.axis));
  std::optional<int> axis = batch.axis ? batch.axis : settings_.axis;
  if (axis) {
    ASSIGN_OR_RETURN(axis, ResolveAxis(*axis, values.shape));
  }
  ASSIGN_OR_RETURN(const std::optional<Selection> selection, SelectionOf(batch));
  const int64_t count = ElementCount(values.shape);
  if (count == 0) return Summary();

  if (!selection) SortAxes(values, axis);
  ChannelLayout layout;
  if (axis) {
    ASSIGN_OR_RETURN(layout, LayoutAlong(*axis, values.shape));
  }
  RETURN_IF_ERROR(settings_.CheckChannels(layout.channels));
  Summary summary = Summary::Empty(layout.channels, settings_.histogram);
  const Filter filter = {selection ? &*selection : nullptr,
                         settings_.valid_range.value_or(ValidRange())};
  if (IsRowMajor(values)) {
    RETURN_IF_ERROR(
        Kernels().Summarize({values.dtype, values.data, count, 0, layout}, filter, summary));
  } else {
    const int64_t step = std::min(count, kGatherBytes / SizeOf(values.dtype));
    std::vector<std::byte> buffer(step * SizeOf(values.dtype));
    for (int64_t first = 0; first < count; first += step) {
      const Slice part = {values.dtype, buffer.data(), std::min(step, count - first), first,
                          layout};
      values.CopyTo(first, part.count, buffer.data());
      RETURN_IF_ERROR(Kernels().Summarize(part, filter, summary));
    }
  }
  return summary.HasValues() ? std::move(summary) : Summary();
}

absl::Status Accumulator::Add(Summary summary) {
  RETURN_IF_ERROR(CheckSummary(summary, settings_, std::ssize(summary_.channels)));
  const DefaultArithmetic arithmetic;
  if (summary_.channels.empty()) {
    summary_ = std::move(summary);
  } else if (!summary.channels.empty()) {
    summary_.Merge(summary);
  }
  return absl::OkStatus();
}

std::string Accumulator::Encoded() const {
  return summary_.channels.empty() ? std::string() : Encode(summary_);
}

}  // namespace calibrant
