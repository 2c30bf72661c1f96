// The calls that compute on whole tensors: Gradient and RunOp.
#pragma once

#include <deque>
#include <vector>

#include "calibrant/v1/ops.pb.h"
#include "common/assembler.h"
#include "server/ingest/request_context.h"

namespace calibrant {

template <typename Request>
struct TensorCall {
  Request request;              // The first message.
  std::vector<Tensor> tensors;  // Those that it began, whole and in order.
  absl::Status fault;           // In receiving them.
};

absl::Status BeginTensors(v1::GradientRequest& request, TensorAssembler& assembler);
absl::Status BeginTensors(v1::RunOpRequest& request, TensorAssembler& assembler);

// The most memory that a call can take, by the heads of its tensors.
int64_t BytesToHold(const v1::GradientRequest& request, const std::vector<Tensor>& heads,
                    int64_t max_tensor_bytes);
int64_t BytesToHold(const v1::RunOpRequest& request, const std::vector<Tensor>& heads,
                    int64_t max_tensor_bytes);

// A call without a fault has been authorized, before its tensors were read.
absl::StatusOr<std::deque<v1::GradientResponse>> Serve(const RequestContext& context,
                                                       TensorCall<v1::GradientRequest>& call);
absl::StatusOr<std::deque<v1::RunOpResponse>> Serve(const RequestContext& context,
                                                    TensorCall<v1::RunOpRequest>& call);

}  // namespace calibrant
