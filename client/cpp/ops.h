// Tensor ops, which run on the server. docs/ops.md defines them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

class Connection;

namespace v1 {
class Op;
}

// An operand is either the values themselves, or the name of a tensor with keep_last, which stands
// for that tensor's newest batch.
using Operand = std::variant<TensorView, std::string>;

// Client::ops() returns an Ops. A result with no elements is not an error.
class Ops {
 public:
  absl::StatusOr<Tensor> Repeat(const Operand& x, int64_t repeats,
                                std::optional<int> axis = std::nullopt) const;
  absl::StatusOr<Tensor> Flatten3d(const Operand& x) const;
  absl::StatusOr<SparseTensor> DenseToSparse(
      const Operand& x, const std::optional<Operand>& mask = std::nullopt) const;
  absl::StatusOr<Tensor> SmoothL1Loss(const Operand& predicted, const Operand& expected) const;
  absl::StatusOr<Tensor> LastValidFeatures(const Operand& x, const Operand& lengths) const;
  absl::StatusOr<Tensor> Argwhere(const Operand& x) const;
  absl::StatusOr<TopValues> TopK(const Operand& x, int64_t k) const;
  absl::StatusOr<Tensor> ConvertLayout(const Operand& x, const std::string& from,
                                       const std::string& to) const;

 private:
  friend class Client;

  Ops(std::shared_ptr<Connection> connection, std::string scope)
      : connection_(std::move(connection)), scope_(std::move(scope)) {}

  absl::StatusOr<std::vector<Tensor>> Run(const v1::Op& op, const std::vector<Operand>& operands,
                                          size_t result_count) const;
  absl::StatusOr<Tensor> RunForOne(const v1::Op& op, const std::vector<Operand>& operands) const;

  std::shared_ptr<Connection> connection_;
  std::string scope_;
};

}  // namespace calibrant
