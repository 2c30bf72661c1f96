#include "server/rpc/tensor_handlers.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "common/protos.h"
#include "kernels/ops/ops.h"
#include "server/queries/describe.h"

namespace calibrant {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int kMaxOperands = 2;

absl::StatusOr<BatchHeader> HeaderOf(const TensorCall<v1::GradientRequest>& call) {
  const v1::GradientRequest& request = call.request;
  RETURN_IF_ERROR(call.fault);
  RETURN_IF_ERROR(ValidateName(request.name()));
  const Tensor& x = call.tensors[0];
  const Tensor& upstream = call.tensors[1];
  if (upstream.shape != x.shape || upstream.dtype != x.dtype) {
    return InvalidArgument("upstream is {} of {}, but must match the input, which is {} of {}",
                           ToString(upstream.shape), NameOf(upstream.dtype), ToString(x.shape),
                           NameOf(x.dtype));
  }
  BatchHeader header = {.name = request.name(),
                        .dtype = x.dtype,
                        .shape = x.shape,
                        .observe = false,
                        .quantize = true,
                        .snapshot = request.snapshot()};
  if (request.has_axis()) header.axis = request.axis();
  ASSIGN_OR_RETURN(header.recipe, RecipeIn(request));
  return header;
}

absl::StatusOr<std::deque<v1::GradientResponse>> Gradient(const RequestContext& context,
                                                          TensorCall<v1::GradientRequest>& call) {
  ASSIGN_OR_RETURN(const BatchHeader header, HeaderOf(call));
  Pace pace = context.NewPace();
  ASSIGN_OR_RETURN(auto planned, context.core.editor.Inspect(header, pace));
  auto& [plan, reading] = planned;
  Tensor& x = call.tensors[0];
  Tensor& gradient = call.tensors[1];
  const int64_t channels = x.data.empty() ? reading.record.channel_count : plan.layout.channels;
  ASSIGN_OR_RETURN(Stats stats, StatsOf(reading, plan.recipe, channels, pace));
  pace.GiveUpTurn();
  std::vector<RangeGradient> ranges(stats.range ? stats.range->min.size() : 0);
  RETURN_IF_ERROR(QuantizationOf(header, plan, stats)
                      .Backpropagate(context.backend, x.data.data(), gradient.data.data(), ranges));

  std::deque<v1::GradientResponse> replies(1);
  v1::GradientResponse& first = replies.front();
  for (const RangeGradient& range : ranges) {
    first.add_min(static_cast<float>(range.min));
    first.add_max(static_cast<float>(range.max));
  }
  if (stats.range) *first.mutable_range() = ToProto(*stats.range);
  RETURN_IF_ERROR(PutTensor(gradient.view(), *first.mutable_inputs(), replies));
  return replies;
}

absl::StatusOr<Tensors> AsResults(absl::StatusOr<Tensor> result) {
  if (!result.ok()) return result.status();
  Tensors results(1);
  results[0] = *std::move(result);
  return results;
}

absl::StatusOr<Tensors> Apply(const v1::Op& op, Tensors& in, int64_t max_bytes) {
  const bool binary = op.has_smooth_l1_loss() || op.has_last_valid_features() ||
                      (op.has_dense_to_sparse() && in.size() == 2);
  if (in.size() != (binary ? 2 : 1))
    return InvalidArgument("it takes {}, got {}", binary ? "2 operands" : "1 operand", in.size());
  Tensors results;
  switch (op.kind_case()) {
    case v1::Op::kRepeat: {
      const auto axis = op.repeat().has_axis() ? std::optional(op.repeat().axis()) : std::nullopt;
      return AsResults(ops::Repeat(in[0], op.repeat().repeats(), axis, max_bytes));
    }
    case v1::Op::kFlatten3D: return AsResults(ops::Flatten3d(std::move(in[0])));
    case v1::Op::kSmoothL1Loss: return AsResults(ops::SmoothL1(in[0], in[1]));
    case v1::Op::kLastValidFeatures: return AsResults(ops::LastValidFeatures(in[0], in[1]));
    case v1::Op::kArgwhere: return AsResults(ops::Argwhere(in[0], max_bytes));
    case v1::Op::kConvertLayout:
      return AsResults(
          ops::ConvertLayout(in[0], op.convert_layout().source(), op.convert_layout().target()));
    case v1::Op::kDenseToSparse: {
      ASSIGN_OR_RETURN(SparseTensor sparse, ops::DenseToSparse(in[0], in.back(), max_bytes));
      results.push_back(std::move(sparse.indices));
      results.push_back(std::move(sparse.values));
      results.push_back(Tensor::Zeros(DType::kInt64, {std::ssize(sparse.shape)}));
      std::ranges::copy(sparse.shape, results.back().elements<int64_t>().begin());
      return results;
    }
    case v1::Op::kTopK: {
      ASSIGN_OR_RETURN(TopValues top, ops::TopK(in[0], op.top_k().k(), max_bytes));
      results.push_back(std::move(top.values));
      results.push_back(std::move(top.indices));
      return results;
    }
    case v1::Op::KIND_NOT_SET: break;
  }
  return InvalidArgument(
      "the request names no op that this server knows; set one, or upgrade the server");
}

int64_t DataBytes(const Tensor& head) { return ElementCount(head.shape) * SizeOf(head.dtype); }

// How many times its first operand's size an op's results can take.
double GrowthOf(const v1::Op& op, int64_t rank, int64_t element_bytes) {
  if (op.has_repeat()) return std::max(static_cast<double>(op.repeat().repeats()), 1.0);
  const int64_t indices = op.has_argwhere() || op.has_dense_to_sparse() ? rank
                          : op.has_top_k()                              ? 1
                                                                        : 0;
  return 1 +
         static_cast<double>(indices * SizeOf(DType::kInt64)) / static_cast<double>(element_bytes);
}

// Such as "op top_k of tensor net/a".
std::string LabelOf(const v1::RunOpRequest& request) {
  const auto* kind = v1::Op::descriptor()->FindFieldByNumber(request.op().kind_case());
  std::string label = kind == nullptr ? "op" : "op " + std::string(kind->name());
  if (!request.operands().empty() && request.operands(0).has_name())
    label += " of " + TensorLabel(request.operands(0).name());
  return label;
}

}  // namespace

absl::Status BeginTensors(v1::GradientRequest& request, TensorAssembler& assembler) {
  RETURN_IF_ERROR(assembler.Begin(*request.mutable_tensor()));
  return Annotate(assembler.Begin(*request.mutable_upstream()), "upstream");
}

absl::Status BeginTensors(v1::RunOpRequest& request, TensorAssembler& assembler) {
  if (request.operands_size() > kMaxOperands)
    return InvalidArgument("no op takes {} operands", request.operands_size());
  for (v1::Operand& operand : *request.mutable_operands()) {
    if (!operand.has_name()) RETURN_IF_ERROR(assembler.Begin(*operand.mutable_tensor()));
  }
  return absl::OkStatus();
}

int64_t BytesToHold(const v1::GradientRequest& /*request*/, const Tensors& heads,
                    int64_t /*max_tensor_bytes*/) {
  return DataBytes(heads[0]) + 2 * DataBytes(heads[1]);
}

// Results are held twice: as tensors, and as replies. A kept batch may be of any form.
int64_t BytesToHold(const v1::RunOpRequest& request, const Tensors& heads,
                    int64_t max_tensor_bytes) {
  int64_t operands = (request.operands_size() - std::ssize(heads)) * kMaxKeptBytes;
  for (const Tensor& head : heads) operands += DataBytes(head);
  const double growth =
      heads.empty() || request.operands(0).has_name()
          ? GrowthOf(request.op(), kMaxRank, 1)
          : GrowthOf(request.op(), std::ssize(heads[0].shape), SizeOf(heads[0].dtype));
  const double results =
      std::min(static_cast<double>(operands) * growth, static_cast<double>(max_tensor_bytes));
  return operands + 2 * static_cast<int64_t>(results);
}

absl::StatusOr<std::deque<v1::GradientResponse>> Serve(const RequestContext& context,
                                                       TensorCall<v1::GradientRequest>& call) {
  const std::string& name = call.request.name();
  auto replies = Annotate(Gradient(context, call), TensorLabel(name));
  if (!replies.ok()) return context.WithSuggestions(replies.status(), name);
  return replies;
}

absl::StatusOr<std::deque<v1::RunOpResponse>> Serve(const RequestContext& context,
                                                    TensorCall<v1::RunOpRequest>& call) {
  const std::string label = LabelOf(call.request);
  RETURN_IF_ERROR(Annotate(call.fault, label));
  Tensors operands;
  auto sent = call.tensors.begin();
  for (const v1::Operand& operand : call.request.operands()) {
    absl::StatusOr<Tensor> tensor =
        operand.has_name() ? context.core.queries.Value(operand.name()) : std::move(*sent++);
    RETURN_IF_ERROR(context.WithSuggestions(tensor.status(), operand.name()));
    operands.push_back(*std::move(tensor));
  }
  ASSIGN_OR_RETURN(const Tensors results,
                   Annotate(Apply(call.request.op(), operands, context.max_tensor_bytes), label));
  std::deque<v1::RunOpResponse> replies(1);
  for (const Tensor& result : results)
    RETURN_IF_ERROR(PutTensor(result.view(), *replies.front().add_results(), replies));
  return replies;
}

}  // namespace calibrant
