// Tensor ops, on the CPU. Results may be empty. One whose size depends on its
// arguments is refused before it is allocated if it would pass `max_bytes`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/scalar/quantize.h"
#include "kernels/tensor/tensor.h"

namespace calibrant::ops {

// As numpy.repeat with one count. Without an axis, `x` is flattened first.
absl::StatusOr<Tensor> Repeat(const Tensor& x, int64_t repeats, std::optional<int> axis,
                              int64_t max_bytes);

// [a, b, ...] becomes [a, b, the product of the rest].
absl::StatusOr<Tensor> Flatten3d(Tensor x);

// x[i, lengths[i] - 1] of [batch, time, features].
absl::StatusOr<Tensor> LastValidFeatures(const Tensor& x, const Tensor& lengths);

// `from` has a letter for each axis, such as "NCHW", and `to` orders them anew.
absl::StatusOr<Tensor> ConvertLayout(const Tensor& x, std::string_view from, std::string_view to);

// As numpy.argwhere.
absl::StatusOr<Tensor> Argwhere(const Tensor& x, int64_t max_bytes);

// The values where `mask`, of the same shape, is not zero. It may be `x` itself.
absl::StatusOr<SparseTensor> DenseToSparse(const Tensor& x, const Tensor& mask, int64_t max_bytes);

// For each element, in the floating-point type that both have.
absl::StatusOr<Tensor> SmoothL1(const Tensor& predicted, const Tensor& expected);

// Over the last axis, largest first. The lower index wins a tie, and NaN is
// larger than any number.
absl::StatusOr<TopValues> TopK(const Tensor& x, int64_t k, int64_t max_bytes);

// Fails unless `count` things of `bytes_each` fit in `max_bytes`.
absl::Status CheckResultSize(int64_t count, int64_t bytes_each, int64_t max_bytes);

}  // namespace calibrant::ops
