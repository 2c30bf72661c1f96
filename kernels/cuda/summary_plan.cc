#include "kernels/cuda/summary_plan.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cstdlib>

namespace calibrant::cuda {
namespace {

// A shorter run leaves so much of a warp idle that the general kernel takes fewer instructions.
constexpr int64_t kLeastRunLength = 64;

// Adjacent threads of the columns kernel read one line of the cache.
constexpr int64_t kCacheLineBytes = 128;

// Clearing and flushing a block's window costs about as much as reading this many values.
constexpr int64_t kLeastBlockValues = 16 << 10;

struct Axis {
  int64_t size = 1;
  Offsets stride;
};

// The box's channel axis, and its other axes.
struct Axes {
  Axis channel;
  std::vector<Axis> others;  // The fastest first. None has size 1.
};

// With the other axes in row-major order.
Axes AxesOf(const Box& box) {
  const std::vector<int64_t> strides = box.values.Strides();
  Axes axes;
  for (int i = static_cast<int>(strides.size()) - 1; i >= 0; --i) {
    Axis axis = {box.values.shape[i], {strides[i]}};
    if (axis.size == 1) continue;
    for (size_t m = 0; m < box.masks.size(); ++m) axis.stride.masks[m] = box.masks[m].Strides()[i];
    (i == box.axis ? axes.channel : axes.others.emplace_back()) = axis;
  }
  return axes;
}

// Makes one axis of each two of which the second goes on where the first ends.
std::vector<Axis> JoinedAxes(const std::vector<Axis>& axes) {
  std::vector<Axis> joined;
  for (const Axis& axis : axes) {
    Offsets end;
    if (!joined.empty()) end.Advance(joined.back().size, joined.back().stride);
    if (!joined.empty() && end == axis.stride) {
      joined.back().size *= axis.size;
    } else {
      joined.push_back(axis);
    }
  }
  return joined;
}

// With the other axes in the order of memory.
Axes SortedAxes(const Box& box) {
  Axes axes = AxesOf(box);
  // An axis that repeats its values goes last, so that it does not break up their runs.
  std::ranges::stable_sort(axes.others, {}, [](const Axis& axis) {
    return static_cast<uint64_t>(std::abs(axis.stride.values)) - 1;
  });
  return {axes.channel, JoinedAxes(axes.others)};
}

void NumberRuns(const std::vector<Axis>& axes, Geometry& geometry) {
  for (const Axis& axis : axes) {
    geometry.axes[geometry.rank++] = {Divisor(axis.size), axis.stride};
    geometry.runs *= axis.size;
  }
}

// Whether the axis steps to the adjacent value, and no mask changes along it.
bool IsDense(const Axis& axis) { return axis.stride == Offsets{.values = 1}; }

bool HasLongRuns(const Axes& axes) {
  return !axes.others.empty() && IsDense(axes.others[0]) && axes.others[0].size >= kLeastRunLength;
}

bool HasAlignedColumns(const Axes& axes, const TensorView& values) {
  const int64_t vector_bytes = kColumnsPerThread * SizeOf(values.dtype);
  return IsDense(axes.channel) && axes.others.size() == 1 &&
         axes.channel.size % kColumnsPerThread == 0 &&
         axes.others[0].stride.values % kColumnsPerThread == 0 &&
         reinterpret_cast<uintptr_t>(values.data) % vector_bytes == 0;
}

// The largest power of two up to `most` that `lanes` need.
int64_t SpanFor(int64_t lanes, int64_t most) {
  return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(lanes))), most);
}

}  // namespace

Box Box::Cut(int along, int64_t start, int64_t end) const {
  Box part = *this;
  part.values = values.Cut(along, start, end);
  for (TensorView& mask : part.masks) mask = mask.Cut(along, start, end);
  if (along == axis) part.first_channel += start;
  return part;
}

Mask MaskOf(const TensorView& view) {
  const int bytes = static_cast<int>(SizeOf(view.dtype));
  const uint64_t sign = IsFloat(view.dtype) ? uint64_t{1} << (8 * bytes - 1) : 0;
  return {view.data, ~sign, bytes};
}

Geometry RowMajorGeometry(Box box) {
  box.axis.reset();
  Geometry geometry;
  NumberRuns(JoinedAxes(AxesOf(box).others), geometry);
  return geometry;
}

SummaryPlan PlanSummary(const Box& box, bool table_per_channel) {
  const DType dtype = box.values.dtype;
  const bool has_own_kernels = dtype <= DType::kBFloat16;
  const bool vectors = has_own_kernels && !table_per_channel;
  Axes axes = SortedAxes(box);
  const int64_t channels = axes.channel.size;

  SummaryPlan plan = {.lanes = channels};
  Geometry& geometry = plan.arguments.geometry;
  if (vectors && HasLongRuns(axes)) {
    plan.kernel = channels == 1 && dtype == DType::kBFloat16 ? "summarize_bins" : "summarize_runs";
    geometry.run_length = axes.others[0].size;
    axes.others.erase(axes.others.begin());
  } else if (vectors && HasAlignedColumns(axes, box.values)) {
    const bool is_filtered =
        !box.masks.empty() || box.valid_range.min > -FLT_MAX || box.valid_range.max < FLT_MAX;
    plan.kernel = is_filtered ? "summarize_filtered" : "summarize_columns";
    plan.lanes = channels / kColumnsPerThread;
    plan.span = SpanFor(plan.lanes, kCacheLineBytes / (kColumnsPerThread * SizeOf(dtype)));
  } else {
    plan.kernel = "summarize_any";
    // Adjacent threads take adjacent channels if that is where adjacent values lie, or if one
    // channel could not keep a block busy.
    if (ElementCount(box.values.shape) / channels < kBlockThreads ||
        std::abs(axes.channel.stride.values) < std::abs(axes.others[0].stride.values)) {
      plan.span = SpanFor(channels, kWarpThreads);
    }
  }
  if (has_own_kernels) (plan.kernel += '_') += NameOf(dtype);

  geometry.channels = channels;
  geometry.channel_stride = axes.channel.stride;
  NumberRuns(axes.others, geometry);
  plan.arguments.values = {box.values.data, dtype};
  std::ranges::transform(box.masks, plan.arguments.masks, MaskOf);
  plan.arguments.valid_range = box.valid_range;
  plan.arguments.table_per_channel = table_per_channel;
  return plan;
}

void SummaryPlan::Share(int64_t blocks, int64_t max_parts) {
  const Geometry& geometry = arguments.geometry;
  const int64_t groups = CeilDiv(lanes, span);
  const int64_t values = int64_t{geometry.channels} * geometry.runs * geometry.run_length;
  const int64_t worthwhile = std::min(blocks, CeilDiv(values, kLeastBlockValues));
  const int64_t parts = std::clamp<int64_t>(worthwhile / groups, 1, max_parts);
  arguments.tasks = {Divisor(span), Divisor(groups), static_cast<uint32_t>(parts)};
  // Warps share a run only if there are more of them than runs.
  const int64_t warps = parts * (kBlockThreads / kWarpThreads);
  arguments.warps_per_run = Divisor(std::max<int64_t>(warps / geometry.runs, 1));
}

}  // namespace calibrant::cuda
