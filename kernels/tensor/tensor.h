// Whole tensors in memory: a view with any strides, and an owner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace calibrant {

// Does not own `data`.
struct TensorView {
  DType dtype = DType::kFloat32;
  const void* data = nullptr;  // The element whose coordinates are all zero.
  Shape shape;
  std::vector<int64_t> strides;  // In elements, of any sign. Empty for row-major.

  // Views a contiguous container as a vector.
  template <typename Container>
  static TensorView Of(const Container& values) {
    return Of(std::data(values), {std::ssize(values)});
  }

  template <typename T>
  static TensorView Of(const T* data, Shape shape, std::vector<int64_t> strides = {}) {
    return {kDTypeOf<T>, data, std::move(shape), std::move(strides)};
  }

  // Copies `count` elements, from the row-major position `first` on.
  void CopyTo(int64_t first, int64_t count, void* out) const;
};

// Row-major.
struct Tensor {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<std::byte> data;

  TensorView view() const { return {dtype, data.data(), shape, {}}; }

  // The elements, or none if they are not of type T.
  template <typename T>
  std::span<const T> values() const {
    if (dtype != kDTypeOf<T>) return {};
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }
};

// Widens `count` elements of any type.
void WidenTo(DType dtype, const void* data, int64_t count, float* out);

}  // namespace calibrant
