#include "kernels/tensor/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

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
