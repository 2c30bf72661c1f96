// Reactors for single calls whose tensors or files take several messages. They
// delete themselves.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "common/assembler.h"
#include "common/grpc.h"
#include "server/ingest/incoming_merge.h"
#include "server/rpc/tensor_handlers.h"

namespace calibrant {

template <typename Base, typename Response>
class Replying : public Base {
 public:
  // Writes the messages and finishes, or finishes with the error. Call it once.
  void Reply(absl::StatusOr<std::deque<Response>> replies) {
    if (!replies.ok()) return this->Finish(ToGrpc(replies.status()));
    replies_ = *std::move(replies);
    this->StartWrite(&replies_.front());
  }

  void OnWriteDone(bool ok) override {
    replies_.pop_front();
    if (ok && !replies_.empty()) return this->StartWrite(&replies_.front());
    this->Finish(ok ? grpc::Status::OK : grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

 private:
  std::deque<Response> replies_;
};

template <typename Response>
using ReplyReactor = Replying<grpc::ServerWriteReactor<Response>, Response>;

// Reads a request and its tensors, and hands them to `run`, which must not block
// and must see to it that Reply is called.
template <typename Request, typename Response>
class TensorCallReactor final
    : public Replying<grpc::ServerBidiReactor<Request, Response>, Response> {
 public:
  using Run = std::function<void(TensorCallReactor*, TensorCall<Request>*)>;

  TensorCallReactor(int64_t max_tensor_bytes, Run run)
      : assembler_(max_tensor_bytes), run_(std::move(run)) {
    this->StartRead(&call_.request);
  }

  void OnReadDone(bool ok) override {
    call_.fault = ok ? Take() : InvalidArgument("the request ended early, or could not be parsed");
    if (call_.fault.ok() && !assembler_.complete())
      return this->StartRead(&continuation_.emplace());
    call_.tensors = std::move(assembler_.tensors());
    run_(this, &call_);
  }

 private:
  absl::Status Take() {
    return continuation_ ? assembler_.Add(continuation_->chunk())
                         : BeginTensors(call_.request, assembler_);
  }

  TensorCall<Request> call_;
  std::optional<Request> continuation_;
  TensorAssembler assembler_;
  Run run_;
};

// Reads a merge to its end, and hands it to `run`, which must not block and must
// see to it that Finish is called.
class MergeReactor final : public grpc::ServerReadReactor<v1::MergeRequest> {
 public:
  using Run = std::function<void(MergeReactor*, absl::StatusOr<IncomingMerge>*)>;

  MergeReactor(int64_t max_bytes, Run run)
      : merge_(IncomingMerge(max_bytes)), run_(std::move(run)) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (ok) {
      const absl::Status status = merge_->Add(std::exchange(request_, {}));
      if (status.ok()) return StartRead(&request_);
      merge_ = status;
    }
    run_(this, &merge_);
  }

  void OnDone() override { delete this; }

 private:
  v1::MergeRequest request_;
  absl::StatusOr<IncomingMerge> merge_;
  Run run_;
};

}  // namespace calibrant
