#include "client/cpp/ops.h"

#include <utility>

#include "client/cpp/calls.h"

namespace calibrant {

absl::StatusOr<Tensor> Ops::Repeat(const Operand& x, int64_t repeats,
                                   std::optional<int> axis) const {
  v1::Op op;
  op.mutable_repeat()->set_repeats(repeats);
  if (axis) op.mutable_repeat()->set_axis(*axis);
  return RunForOne(op, {x});
}

absl::StatusOr<Tensor> Ops::Flatten3d(const Operand& x) const {
  v1::Op op;
  op.mutable_flatten3d();
  return RunForOne(op, {x});
}

absl::StatusOr<SparseTensor> Ops::DenseToSparse(const Operand& x,
                                                const std::optional<Operand>& mask) const {
  v1::Op op;
  op.mutable_dense_to_sparse();
  ASSIGN_OR_RETURN(auto results, Run(op, mask ? std::vector{x, *mask} : std::vector{x}, 3));
  const auto shape = results[2].values<int64_t>();
  return SparseTensor{std::move(results[0]), std::move(results[1]), {shape.begin(), shape.end()}};
}

absl::StatusOr<Tensor> Ops::SmoothL1Loss(const Operand& predicted, const Operand& expected) const {
  v1::Op op;
  op.mutable_smooth_l1_loss();
  return RunForOne(op, {predicted, expected});
}

absl::StatusOr<Tensor> Ops::LastValidFeatures(const Operand& x, const Operand& lengths) const {
  v1::Op op;
  op.mutable_last_valid_features();
  return RunForOne(op, {x, lengths});
}

absl::StatusOr<Tensor> Ops::Argwhere(const Operand& x) const {
  v1::Op op;
  op.mutable_argwhere();
  return RunForOne(op, {x});
}

absl::StatusOr<TopValues> Ops::TopK(const Operand& x, int64_t k) const {
  v1::Op op;
  op.mutable_top_k()->set_k(k);
  ASSIGN_OR_RETURN(auto results, Run(op, {x}, 2));
  return TopValues{std::move(results[0]), std::move(results[1])};
}

absl::StatusOr<Tensor> Ops::ConvertLayout(const Operand& x, const std::string& from,
                                          const std::string& to) const {
  v1::Op op;
  op.mutable_convert_layout()->set_source(Printable(from));
  op.mutable_convert_layout()->set_target(Printable(to));
  return RunForOne(op, {x});
}

absl::StatusOr<std::vector<Tensor>> Ops::Run(const v1::Op& op, const std::vector<Operand>& operands,
                                             size_t result_count) const {
  std::deque<v1::RunOpRequest> requests(1);
  *requests.front().mutable_op() = op;
  for (const Operand& operand : operands) {
    v1::Operand& sent = *requests.front().add_operands();
    if (const auto* view = std::get_if<TensorView>(&operand)) {
      RETURN_IF_ERROR(PutTensor(*view, *sent.mutable_tensor(), requests));
    } else {
      ASSIGN_OR_RETURN(*sent.mutable_name(), FullName(scope_, std::get<std::string>(operand)));
    }
  }
  ASSIGN_OR_RETURN(auto replies, CallWithTensors(*connection_, &Stub::RunOp, requests));
  std::vector<v1::Tensor*> heads;
  for (v1::Tensor& head : *replies.front().mutable_results()) heads.push_back(&head);
  if (heads.size() != result_count) return DataLoss("the server sent {} results", heads.size());
  return TakeTensors(heads, replies);
}

absl::StatusOr<Tensor> Ops::RunForOne(const v1::Op& op,
                                      const std::vector<Operand>& operands) const {
  ASSIGN_OR_RETURN(auto results, Run(op, operands, 1));
  return std::move(results[0]);
}

}  // namespace calibrant
