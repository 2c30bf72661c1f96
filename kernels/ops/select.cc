// The ops whose results depend on the values.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/base/status.h"
#include "kernels/ops/ops.h"
#include "kernels/scalar/loss.h"
#include "kernels/tensor/selection.h"
#include "kernels/tensor/slice.h"

namespace calibrant::ops {
namespace {

// The coordinates of the kept positions, and with `with_values` what `x` has there.
absl::StatusOr<SparseTensor> Sparse(const Tensor& x, const std::vector<uint8_t>& keep,
                                    bool with_values, int64_t max_bytes) {
  const int64_t count = std::ranges::count(keep, 1);
  const int64_t rank = std::ssize(x.shape);
  const int64_t size = with_values ? SizeOf(x.dtype) : 0;
  RETURN_IF_ERROR(CheckResultSize(count, rank * SizeOf(DType::kInt64) + size, max_bytes));
  SparseTensor sparse = {Tensor::Zeros(DType::kInt64, {count, rank}),
                         Tensor::Zeros(x.dtype, {with_values ? count : 0}), x.shape};
  const std::span<int64_t> indices = sparse.indices.elements<int64_t>();
  for (int64_t position = 0, found = 0; found < count; ++position) {
    if (keep[position] == 0) continue;
    for (int64_t axis = rank - 1, rest = position; axis >= 0; rest /= x.shape[axis--]) {
      indices[found * rank + axis] = rest % x.shape[axis];
    }
    std::copy_n(x.data.begin() + position * size, size,
                sparse.values.data.begin() + found++ * size);
  }
  return sparse;
}

std::vector<uint8_t> NonZero(const Tensor& x) {
  std::vector<uint8_t> keep;
  AppendNonZero(x.dtype, x.data, keep);
  return keep;
}

template <typename T>
void TopOfRows(std::span<const T> x, int64_t width, int64_t k, TopValues& top) {
  std::vector<int64_t> order(width);
  for (int64_t row = 0; row * width < std::ssize(x); ++row) {
    const auto values = x.subspan(row * width, width);
    const auto rank_of = [&](int64_t i) {
      const auto number = AsNumber(values[i]);
      const bool nan = std::isnan(static_cast<double>(number));
      return std::tuple(nan, nan ? decltype(number){} : number, -i);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + k, std::greater<>(), rank_of);
    for (int64_t i = 0; i < k; ++i) {
      top.values.elements<T>()[row * k + i] = values[order[i]];
      top.indices.elements<int64_t>()[row * k + i] = order[i];
    }
  }
}

}  // namespace

absl::StatusOr<Tensor> Argwhere(const Tensor& x, int64_t max_bytes) {
  ASSIGN_OR_RETURN(SparseTensor sparse, Sparse(x, NonZero(x), /*with_values=*/false, max_bytes));
  return std::move(sparse.indices);
}

absl::StatusOr<SparseTensor> DenseToSparse(const Tensor& x, const Tensor& mask, int64_t max_bytes) {
  if (mask.shape != x.shape) {
    return InvalidArgument("a mask of shape {} does not match shape {}", ToString(mask.shape),
                           ToString(x.shape));
  }
  return Sparse(x, NonZero(mask), /*with_values=*/true, max_bytes);
}

absl::StatusOr<Tensor> SmoothL1(const Tensor& predicted, const Tensor& expected) {
  if (predicted.shape != expected.shape || predicted.dtype != expected.dtype ||
      !IsFloat(predicted.dtype)) {
    return InvalidArgument(
        "it needs one shape and one floating-point type, got {} of {} and {} of {}",
        ToString(predicted.shape), NameOf(predicted.dtype), ToString(expected.shape),
        NameOf(expected.dtype));
  }
  Tensor loss = Tensor::Zeros(predicted.dtype, predicted.shape);
  VisitFloatType(loss.dtype, [&]<typename T>(T) {
    std::ranges::transform(predicted.elements<T>(), expected.elements<T>(),
                           loss.elements<T>().begin(), [](T a, T b) {
                             const auto each = SmoothL1Loss::Of(AsNumber(a) - AsNumber(b));
                             if constexpr (std::is_class_v<T>) {
                               return Narrow<T>(each);
                             } else {
                               return each;
                             }
                           });
  });
  return loss;
}

absl::StatusOr<TopValues> TopK(const Tensor& x, int64_t k, int64_t max_bytes) {
  RETURN_IF_ERROR(ResolveAxis(-1, x.shape).status());
  const int64_t width = x.shape.back();
  if (k < 0 || k > width)
    return InvalidArgument("k must be 0 to {} for shape {}, got {}", width, ToString(x.shape), k);
  Shape shape = x.shape;
  shape.back() = k;
  RETURN_IF_ERROR(
      CheckResultSize(ElementCount(shape), SizeOf(x.dtype) + SizeOf(DType::kInt64), max_bytes));
  TopValues top = {Tensor::Zeros(x.dtype, shape), Tensor::Zeros(DType::kInt64, shape)};
  if (ElementCount(shape) > 0)
    VisitType(x.dtype, [&]<typename T>(T) { TopOfRows(x.elements<T>(), width, k, top); });
  return top;
}

}  // namespace calibrant::ops
