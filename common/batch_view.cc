#include "common/batch_view.h"

#include <algorithm>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int64_t kEncodedChannelBytes = 32;
constexpr int64_t kUsualEncodedHistogramBytes = 6 << 10;

// Encoding and decoding a byte of a summary costs about as much as sending this many of values.
constexpr int64_t kSummaryByteCost = 16;

}  // namespace

absl::StatusOr<std::optional<int>> BatchView::ChannelAxis(const Settings& settings) const {
  RETURN_IF_ERROR(values.Validate());
  if (mask) RETURN_IF_ERROR(Annotate(mask->Validate(), "mask"));
  RETURN_IF_ERROR(settings.CheckBatchAxis(axis));
  if (!settings.axis) return std::nullopt;
  ASSIGN_OR_RETURN(const int resolved, ResolveAxis(axis.value_or(*settings.axis), values.shape));
  if (ElementCount(values.shape) > 0)
    RETURN_IF_ERROR(Settings::CheckChannels(values.shape[resolved]));
  return resolved;
}

absl::StatusOr<std::optional<Selection>> BatchView::ToSelection() const {
  Selection::Options options = selection;
  if (mask) {
    Tensor dense = Tensor::Zeros(mask->dtype, mask->shape);
    mask->CopyTo(0, ElementCount(mask->shape), dense.data.data());
    options.mask = {.shape = mask->shape};
    AppendNonZero(mask->dtype, dense.data, options.mask->keep);
  }
  if (options.KeepsAll()) return std::nullopt;
  return Selection::Create(values.shape, std::move(options));
}

int64_t UsualSummaryBytes(const Shape& shape, std::optional<int> axis, const Settings& settings) {
  int64_t channels = 1;
  if (settings.axis && ElementCount(shape) > 0) {
    const absl::StatusOr<int> resolved = ResolveAxis(axis.value_or(*settings.axis), shape);
    if (resolved.ok()) channels = std::min(shape[*resolved], kMaxChannels);
  }
  return channels * kEncodedChannelBytes +
         HistogramCount(settings.histogram, channels) * kUsualEncodedHistogramBytes;
}

bool IsWorthSummarizing(const Shape& shape, DType dtype, std::optional<int> axis,
                        const Settings& settings) {
  const int64_t bytes = ElementCount(shape) * SizeOf(dtype);
  return bytes >= kLeastSummarizedBytes &&
         bytes / kSummaryByteCost >= UsualSummaryBytes(shape, axis, settings);
}

}  // namespace calibrant
