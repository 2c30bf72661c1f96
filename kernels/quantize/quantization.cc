#include "kernels/quantize/quantization.h"

#include <limits>

#include "kernels/base/status.h"
#include "kernels/ranges/range.h"

namespace calibrant {

absl::Status Quantization::FindRangeIn(const Summary& summary) {
  const int64_t channels = SliceOf(nullptr).layout.channels;
  if (ElementCount(shape) == 0) return absl::OkStatus();
  RETURN_IF_ERROR(recipe.CheckChannels(channels));
  Digest digest;
  digest.Add(summary, 1, {.histograms = recipe.NeedsHistogram()});
  range = FindRange(recipe, digest, channels);
  if (range) range = ForType(recipe, *std::move(range), dtype);
  if (range || !recipe.HasRange()) return absl::OkStatus();
  return NoData("it has no finite values to take a range from");
}

absl::Status Quantization::Apply(Backend& backend, const void* x, void* out,
                                 uint8_t* clipped) const {
  if (ElementCount(shape) == 0) return absl::OkStatus();
  if (recipe.HasBlocks()) {
    return Blocks().ForEachJob(
        {x, out, clipped}, std::numeric_limits<int64_t>::max(),
        [&](const BlockJob& job, int64_t /*first*/) { return backend.QuantizeBlocks(job); });
  }
  const std::vector<Grid> grids = Grids();
  const Slice slice = SliceOf(x);
  if (clipped != nullptr) {
    VisitFloatType(dtype, [&]<typename T>(T) {
      slice.ForEachRun(slice.count, [&](int64_t channel, const Slice& run) {
        for (int64_t i = run.first; i < run.first + run.count; ++i)
          clipped[i] = IsClipped(Widen(static_cast<const T*>(x)[i]), grids[channel]);
      });
    });
  }
  return backend.FakeQuantize(slice, grids, out);
}

absl::Status Quantization::Backpropagate(Backend& backend, void* x, void* gradient,
                                         std::span<RangeGradient> ranges) const {
  if (ElementCount(shape) == 0) return absl::OkStatus();
  if (!recipe.HasBlocks()) return backend.Gradient(SliceOf(x), gradient, Grids(), gradient, ranges);
  std::vector<uint8_t> clipped(ElementCount(shape));
  RETURN_IF_ERROR(Apply(backend, x, x, clipped.data()));
  VisitFloatType(dtype, [&]<typename T>(T) {
    for (size_t i = 0; i < clipped.size(); ++i) {
      if (clipped[i] != 0) static_cast<T*>(gradient)[i] = Narrow<T>(0);
    }
  });
  return absl::OkStatus();
}

std::vector<Grid> Quantization::Grids() const {
  return range ? GridsOf(recipe, *range, dtype) : std::vector<Grid>();
}

Slice Quantization::SliceOf(const void* x) const {
  const int64_t count = ElementCount(shape);
  return {dtype, x, count, 0,
          recipe.IsPerChannel() && count > 0 ? *LayoutAlong(axis, shape) : ChannelLayout()};
}

absl::Status CheckQuantizable(DType dtype) {
  if (IsFloat(dtype)) return absl::OkStatus();
  return InvalidArgument("{} cannot be quantized; send a floating-point type", NameOf(dtype));
}

}  // namespace calibrant
