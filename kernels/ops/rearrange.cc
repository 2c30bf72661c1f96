// The ops that move values without reading them.
#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/ops/ops.h"

namespace calibrant::ops {
namespace {

std::vector<int64_t> RowMajorStrides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (auto i = std::ssize(shape) - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

// The values of `view`, under a shape with as many.
Tensor Gather(const TensorView& view, Shape shape) {
  Tensor out = Tensor::Zeros(view.dtype, std::move(shape));
  view.CopyTo(0, ElementCount(out.shape), out.data.data());
  return out;
}

}  // namespace

absl::Status CheckResultSize(int64_t count, int64_t bytes_each, int64_t max_bytes) {
  if (bytes_each == 0 || count <= max_bytes / bytes_each) return absl::OkStatus();
  return ResourceExhausted(
      "the result would take {:.0f} bytes, and the server's --max-tensor-bytes is {}",
      static_cast<double>(count) * static_cast<double>(bytes_each), max_bytes);
}

absl::StatusOr<Tensor> Repeat(const Tensor& x, int64_t repeats, std::optional<int> axis,
                              int64_t max_bytes) {
  if (repeats < 0) return InvalidArgument("repeats must not be negative, got {}", repeats);
  Shape shape = axis && !x.shape.empty() ? x.shape : Shape{ElementCount(x.shape)};
  ASSIGN_OR_RETURN(const int index, ResolveAxis(axis.value_or(0), shape));
  RETURN_IF_ERROR(CheckResultSize(repeats, std::ssize(x.data), max_bytes));

  // An axis that does not move repeats what follows it.
  TensorView view = {x.dtype, x.data.data(), shape, RowMajorStrides(shape)};
  view.shape.insert(view.shape.begin() + index + 1, repeats);
  view.strides.insert(view.strides.begin() + index + 1, 0);
  if (__builtin_mul_overflow(shape[index], repeats, &shape[index]))
    return InvalidArgument("{} repeats are too many", repeats);
  RETURN_IF_ERROR(ValidateShape(shape));
  return Gather(view, std::move(shape));
}

absl::StatusOr<Tensor> Flatten3d(Tensor x) {
  if (x.shape.size() < 3)
    return InvalidArgument("shape {} has fewer than 3 axes", ToString(x.shape));
  x.shape = {x.shape[0], x.shape[1], ElementCount({x.shape.begin() + 2, x.shape.end()})};
  return x;
}

absl::StatusOr<Tensor> LastValidFeatures(const Tensor& x, const Tensor& lengths) {
  if (x.shape.size() != 3)
    return InvalidArgument("shape {} is not [batch, time, features]", ToString(x.shape));
  if (lengths.shape != Shape{x.shape[0]}) {
    return InvalidArgument("lengths of shape {} do not match shape {}", ToString(lengths.shape),
                           ToString(x.shape));
  }
  std::vector<double> ends(x.shape[0]);
  VisitType(lengths.dtype, [&]<typename T>(T) {
    std::ranges::transform(lengths.elements<T>(), ends.begin(),
                           [](T each) { return static_cast<double>(AsNumber(each)); });
  });
  for (size_t row = 0; row < ends.size(); ++row) {
    if (!(ends[row] >= 1 && ends[row] <= static_cast<double>(x.shape[1])) ||
        ends[row] != std::floor(ends[row])) {
      return InvalidArgument("lengths[{}] is {}, not a whole number from 1 to {}", row, ends[row],
                             x.shape[1]);
    }
  }
  Tensor out = Tensor::Zeros(x.dtype, {x.shape[0], x.shape[2]});
  const int64_t row_bytes = x.shape[2] * SizeOf(x.dtype);
  for (int64_t row = 0; row < x.shape[0]; ++row) {
    const int64_t position = row * x.shape[1] + static_cast<int64_t>(ends[row]) - 1;
    std::copy_n(x.data.begin() + position * row_bytes, row_bytes,
                out.data.begin() + row * row_bytes);
  }
  return out;
}

absl::StatusOr<Tensor> ConvertLayout(const Tensor& x, std::string_view from, std::string_view to) {
  const auto once_in_each = [&](char letter) {
    return std::ranges::count(from, letter) == 1 && std::ranges::count(to, letter) == 1;
  };
  if (from.size() != x.shape.size() || to.size() != from.size() ||
      !std::ranges::all_of(from, once_in_each)) {
    return InvalidArgument("shape {} needs two layouts of the same {} distinct letters",
                           ToString(x.shape), x.shape.size());
  }
  const std::vector<int64_t> strides = RowMajorStrides(x.shape);
  TensorView view = {x.dtype, x.data.data()};
  for (const char letter : to) {
    view.shape.push_back(x.shape[from.find(letter)]);
    view.strides.push_back(strides[from.find(letter)]);
  }
  return Gather(view, view.shape);
}

}  // namespace calibrant::ops
