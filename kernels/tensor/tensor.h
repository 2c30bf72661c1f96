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

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name.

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

  // Checks the shape, that there is a stride for each axis or none, and that there is data.
  absl::Status Validate() const;

  // The strides, also of a row-major view.
  std::vector<int64_t> Strides() const;

  // Whether its elements lie one after another in row-major order.
  bool IsRowMajor() const;

  // The positions from `start` up to `end` on an axis.
  TensorView Cut(int axis, int64_t start, int64_t end) const;

  // Copies `count` elements, from the row-major position `first` on.
  void CopyTo(int64_t first, int64_t count, void* out) const;
};

// A view of a GPU's memory, and the CUDA stream on which its values are ready. Calibrant reads them
// on that stream, so work that is queued there afterwards may overwrite or free them.
struct CudaTensor {
  TensorView view;
  CUstream_st* stream = nullptr;  // A cudaStream_t. Null is the default stream.
};

// Row-major.
struct Tensor {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<std::byte> data;

  static Tensor Zeros(DType dtype, Shape shape) {
    const int64_t bytes = ElementCount(shape) * SizeOf(dtype);
    return {dtype, std::move(shape), std::vector<std::byte>(bytes)};
  }

  TensorView view() const { return {dtype, data.data(), shape, {}}; }

  // The elements, or none if they are not of type T.
  template <typename T>
  std::span<const T> values() const {
    return dtype == kDTypeOf<T> ? elements<T>() : std::span<const T>();
  }

  // The data read as T, whatever the type.
  template <typename T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> elements() {
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }
};

// Some elements of a dense tensor, in row-major order.
struct SparseTensor {
  Tensor indices;  // int64, shaped [n, rank].
  Tensor values;   // Shaped [n].
  Shape shape;     // The dense tensor's.
};

// The largest values along a tensor's last axis, and where on it they lie.
struct TopValues {
  Tensor values;
  Tensor indices;  // int64.
};

// Widens `count` elements of any type.
void WidenTo(DType dtype, const void* data, int64_t count, float* out);

}  // namespace calibrant
