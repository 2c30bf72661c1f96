#include "kernels/tensor/selection.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

absl::Status ValidateLengths(const Shape& shape, const std::vector<int64_t>& lengths) {
  if (shape.size() < 2 || shape[0] != std::ssize(lengths)) {
    return InvalidArgument("{} lengths do not match shape {} as [batch, time, ...]", lengths.size(),
                           ToString(shape));
  }
  for (size_t row = 0; row < lengths.size(); ++row) {
    if (lengths[row] < 0 || lengths[row] > shape[1]) {
      return InvalidArgument("lengths[{}] is {}, outside 0 to {}", row, lengths[row], shape[1]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

void AppendNonZero(DType dtype, std::span<const std::byte> data, std::vector<uint8_t>& keep) {
  VisitType(dtype, [&]<typename T>(T) {
    for (const T x : std::span(reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T))) {
      keep.push_back(AsNumber(x) != 0 ? 1 : 0);
    }
  });
}

absl::StatusOr<TensorView> BroadcastMask(const TensorView& mask, const Shape& shape,
                                         std::vector<int> axes) {
  const auto mismatch = [&] {
    return InvalidArgument(
        "a mask of shape {} does not match shape {} on axes {}; set mask_axes to the tensor axis "
        "of each mask axis",
        ToString(mask.shape), ToString(shape), ToString({axes.begin(), axes.end()}));
  };
  if (axes.size() > kMaxRank) return InvalidArgument("mask_axes names {} axes", axes.size());
  if (axes.empty()) {
    axes.resize(mask.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (axes.size() != mask.shape.size() || axes.size() > shape.size()) return mismatch();

  std::vector<int64_t> strides(shape.size());
  std::vector<bool> taken(shape.size());
  const std::vector<int64_t> own_strides = mask.Strides();
  for (auto i = std::ssize(axes) - 1; i >= 0; --i) {
    ASSIGN_OR_RETURN(const int axis, Annotate(ResolveAxis(axes[i], shape), "mask_axes"));
    if (taken[axis]) return InvalidArgument("mask_axes names axis {} twice", axis);
    if (shape[axis] != mask.shape[i]) return mismatch();
    taken[axis] = true;
    strides[axis] = own_strides[i];
  }
  return TensorView{mask.dtype, mask.data, shape, std::move(strides)};
}

absl::StatusOr<Selection> Selection::Create(const Shape& shape, Options options) {
  Selection selection;
  if (options.mask) {
    const TensorView mask = TensorView::Of(options.mask->keep.data(), options.mask->shape);
    ASSIGN_OR_RETURN(const TensorView broadcast, BroadcastMask(mask, shape, options.mask_axes));
    selection.mask_strides_ = broadcast.strides;
    if (std::ssize(options.mask->keep) != ElementCount(options.mask->shape)) {
      return InvalidArgument("a mask of shape {} has {} values", ToString(options.mask->shape),
                             options.mask->keep.size());
    }
  } else if (!options.mask_axes.empty()) {
    return InvalidArgument("mask_axes needs a mask");
  }
  if (!options.lengths.empty()) {
    RETURN_IF_ERROR(ValidateLengths(shape, options.lengths));
  } else if (options.last_valid && ElementCount(shape) > 0) {
    return InvalidArgument("last_valid needs lengths");
  }
  selection.shape_ = shape;
  selection.options_ = std::move(options);
  return selection;
}

std::vector<std::pair<Selection::Mask, std::vector<int>>> Selection::AsMasks() const {
  std::vector<std::pair<Mask, std::vector<int>>> masks;
  if (options_.mask) masks.emplace_back(*options_.mask, options_.mask_axes);
  if (options_.lengths.empty()) return masks;
  Selection by_lengths;
  by_lengths.shape_ = {shape_[0], shape_[1]};
  by_lengths.options_ = {.lengths = options_.lengths, .last_valid = options_.last_valid};
  Mask mask = {by_lengths.shape_, std::vector<uint8_t>(shape_[0] * shape_[1])};
  by_lengths.Expand(0, std::ssize(mask.keep), mask.keep.data());
  masks.emplace_back(std::move(mask), std::vector{0, 1});
  return masks;
}

void Selection::Expand(int64_t first, int64_t count, uint8_t* keep) const {
  if (options_.mask) {
    TensorView::Of(options_.mask->keep.data(), shape_, mask_strides_).CopyTo(first, count, keep);
  } else {
    std::fill_n(keep, count, 1);
  }
  if (options_.lengths.empty() || count == 0) return;

  const auto drop = [&](int64_t begin, int64_t end) {
    std::fill(keep + std::clamp<int64_t>(begin - first, 0, count),
              keep + std::clamp<int64_t>(end - first, 0, count), 0);
  };
  const int64_t row_size = ElementCount(shape_) / shape_[0];
  const int64_t features = row_size / shape_[1];
  for (int64_t row = first / row_size; row * row_size < first + count; ++row) {
    const int64_t start = row * row_size;
    const int64_t length = options_.lengths[row];
    if (options_.last_valid && length > 0) drop(start, start + (length - 1) * features);
    drop(start + length * features, start + row_size);
  }
}

}  // namespace calibrant
