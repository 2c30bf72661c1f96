#include "kernels/tensor/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

struct Axis {
  int64_t size;
  int64_t stride;
};

// The view's axes, innermost first, with neighbours that step as one joined.
std::vector<Axis> JoinAxes(const TensorView& view) {
  std::vector<Axis> axes;
  for (auto i = std::ssize(view.shape) - 1; i >= 0; --i) {
    if (view.shape[i] == 1) continue;
    if (!axes.empty() && view.strides[i] == axes.back().size * axes.back().stride) {
      axes.back().size *= view.shape[i];
    } else {
      axes.push_back({view.shape[i], view.strides[i]});
    }
  }
  if (axes.empty()) axes.push_back({1, 1});
  return axes;
}

template <typename T>
void CopyStrided(const T* data, const std::vector<Axis>& axes, int64_t first, int64_t count,
                 T* out) {
  const Axis inner = axes.front();
  for (int64_t done = 0; done < count;) {
    const T* from = data;
    int64_t rest = first + done;
    for (const Axis& axis : axes) {
      from += rest % axis.size * axis.stride;
      rest /= axis.size;
    }
    const int64_t length = std::min(inner.size - (first + done) % inner.size, count - done);
    if (inner.stride == 1) {
      std::copy_n(from, length, out + done);
    } else if (inner.stride == 0) {
      std::fill_n(out + done, length, *from);
    } else {
      for (int64_t i = 0; i < length; ++i) out[done + i] = from[i * inner.stride];
    }
    done += length;
  }
}

}  // namespace

absl::Status TensorView::Validate() const {
  RETURN_IF_ERROR(ValidateShape(shape));
  if (data == nullptr && ElementCount(shape) > 0) return InvalidArgument("its data is null");
  if (strides.empty() || strides.size() == shape.size()) return absl::OkStatus();
  return InvalidArgument("shape {} has {} strides", ToString(shape), strides.size());
}

std::vector<int64_t> TensorView::Strides() const {
  if (!strides.empty()) return strides;
  std::vector<int64_t> row_major(shape.size(), 1);
  for (auto i = std::ssize(shape) - 1; i > 0; --i) row_major[i - 1] = row_major[i] * shape[i];
  return row_major;
}

bool TensorView::IsRowMajor() const {
  int64_t expected = 1;
  for (auto i = std::ssize(strides) - 1; i >= 0; expected *= shape[i--]) {
    if (shape[i] != 1 && strides[i] != expected) return false;
  }
  return true;
}

TensorView TensorView::Cut(int axis, int64_t start, int64_t end) const {
  TensorView part = {dtype, data, shape, Strides()};
  part.data = static_cast<const std::byte*>(data) + start * part.strides[axis] * SizeOf(dtype);
  part.shape[axis] = end - start;
  return part;
}

void TensorView::CopyTo(int64_t first, int64_t count, void* out) const {
  if (count == 0) return;
  VisitType(dtype, [&]<typename T>(T) {
    using Element = std::array<std::byte, sizeof(T)>;  // Needs no alignment.
    const auto* from = static_cast<const Element*>(data);
    if (strides.empty()) {
      std::memcpy(out, from + first, count * sizeof(T));
    } else {
      CopyStrided(from, JoinAxes(*this), first, count, static_cast<Element*>(out));
    }
  });
}

void WidenTo(DType dtype, const void* data, int64_t count, float* out) {
  VisitType(dtype, [&]<typename T>(T) {
    std::transform(static_cast<const T*>(data), static_cast<const T*>(data) + count, out, Widen<T>);
  });
}

}  // namespace calibrant
