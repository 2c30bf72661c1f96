#include "kernels/tensor/shape.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "kernels/base/status.h"

namespace calibrant {

std::string ToString(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

absl::Status ValidateShape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return InvalidArgument("shape has {} axes; at most {} are allowed", shape.size(), kMaxRank);
  }
  int64_t room = int64_t{1} << 59;
  for (const int64_t size : shape) {
    if (size < 0) return InvalidArgument("shape {} has a negative size", ToString(shape));
    if (size > room) return InvalidArgument("shape {} has too many elements", ToString(shape));
    if (size > 0) room /= size;
  }
  return absl::OkStatus();
}

int64_t ElementCount(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

absl::StatusOr<int> ResolveAxis(int axis, const Shape& shape) {
  const auto rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) {
    return InvalidArgument("shape {} has no axis {}", ToString(shape), axis);
  }
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<ChannelLayout> LayoutAlong(int axis, const Shape& shape) {
  ASSIGN_OR_RETURN(const int index, ResolveAxis(axis, shape));
  return ChannelLayout{.channels = shape[index],
                       .inner = ElementCount({shape.begin() + index + 1, shape.end()})};
}

}  // namespace calibrant
