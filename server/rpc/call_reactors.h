// Reactors for single calls whose tensors or files take several messages. They
// delete themselves.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "common/assembler.h"
#include "common/grpc.h"
#include "server/access/authorize.h"
#include "server/rpc/handlers.h"
#include "server/rpc/open_call.h"
#include "server/rpc/reply.h"
#include "server/rpc/tensor_handlers.h"

namespace calibrant {

template <typename Base>
class RefusingReactor final : public Base {
 public:
  explicit RefusingReactor(const absl::Status& reason) { this->Finish(ToGrpc(reason)); }
  void OnDone() override { delete this; }
};

// A call does one thing at a time: it waits for memory, for a worker, or under
// the stall timer for its client. Any of the starts below may end in its deletion.
template <typename Base>
class CallReactor : public Base {
 public:
  explicit CallReactor(OpenCall call) : call_(std::move(call)), memory_(context().held_memory) {}

  void OnCancel() override {
    if (memory_.StopWaiting()) End(absl::CancelledError());
  }

  void OnDone() override { delete this; }

 protected:
  bool stalled() const { return call_.stall->expired(); }
  const RequestContext& context() const { return call_.context; }

  template <typename Then>
  void WithMemory(int64_t bytes, Then then) {
    if (memory_.Reserve(bytes, then)) then();
  }

  Quota::Lease& memory() { return memory_; }

  template <typename Task>
  void OnWorker(Task task) {
    call_.stall->Stop();
    call_.workers.Post(std::move(task));
  }

  WorkerPool& workers() { return call_.workers; }
  auto NewTimer() { return std::make_shared<Metrics::Timer>(call_.method); }

  // Runs `handle` for the time that the metrics take as the call's.
  template <typename Handler>
  auto Timed(const Handler& handle) {
    const Metrics::Timer timer(call_.method);
    return handle();
  }

  template <typename Message>
  void Read(Message* message) {
    RestartTimer();
    this->StartRead(message);
  }

  template <typename Message>
  void Write(const Message* message) {
    RestartTimer();
    this->StartWrite(message);
  }

  void StopTimer() { call_.stall->Stop(); }

  void End(const absl::Status& status) {
    StopTimer();
    call_.metrics.CountError(call_.method, status);
    this->Finish(ToGrpc(status));
  }

 private:
  void RestartTimer() {
    call_.stall->Stop();
    call_.stall->Start();
  }

  OpenCall call_;
  Quota::Lease memory_;
};

template <typename Base, typename Response>
class ReplyingReactor : public CallReactor<Base> {
 public:
  using CallReactor<Base>::CallReactor;

  void OnWriteDone(bool ok) override {
    replies_.pop_front();
    if (ok && !replies_.empty()) return this->Write(&replies_.front());
    this->End(ok ? absl::OkStatus() : absl::CancelledError());
  }

 protected:
  // Has a worker handle the request, and writes the replies.
  template <typename Request>
  void Answer(Request& request) {
    this->OnWorker([this, &request] {
      auto replies = this->Timed([&] { return Serve(this->context(), request); });
      if (!replies.ok()) return this->End(replies.status());
      replies_ = *std::move(replies);
      int64_t bytes = 0;
      for (const Response& reply : replies_) bytes += static_cast<int64_t>(reply.ByteSizeLong());
      this->memory().Resize(bytes);
      this->Write(&replies_.front());
    });
  }

 private:
  std::deque<Response> replies_;
};

template <typename Response>
class DownloadReactor final : public ReplyingReactor<grpc::ServerWriteReactor<Response>, Response> {
 public:
  // The size of the replies is not known yet, but a full server should not make them.
  template <typename Request>
  DownloadReactor(OpenCall call, const Request* request)
      : DownloadReactor::ReplyingReactor(std::move(call)) {
    constexpr bool kIsExport =
        std::is_same_v<Request, v1::ExportRequest>;  // It reserves as it goes.
    this->WithMemory(kIsExport ? 0 : kMaxKeptBytes, [this, request] { this->Answer(*request); });
  }
};

// Reads a request and its tensors.
template <typename Request, typename Response>
class TensorCallReactor final
    : public ReplyingReactor<grpc::ServerBidiReactor<Request, Response>, Response> {
 public:
  explicit TensorCallReactor(OpenCall call)
      : TensorCallReactor::ReplyingReactor(std::move(call)),
        assembler_(this->context().max_tensor_bytes) {
    this->Read(&received_.request);
  }

  void OnReadDone(bool ok) override {
    this->StopTimer();
    absl::Status& fault = received_.fault;
    if (!ok) {
      fault = InvalidArgument("the request ended early, or could not be parsed");
    } else if (continuation_) {
      fault = assembler_.Add(continuation_->chunk());
    } else {
      fault = Authorize(*this->context().rights, received_.request);
      if (!fault.ok()) return this->End(fault);
      fault = BeginTensors(received_.request, assembler_);
      if (fault.ok()) {
        const int64_t bytes =
            BytesToHold(received_.request, assembler_.tensors(), this->context().max_tensor_bytes);
        return this->WithMemory(bytes, [this] { Continue(); });
      }
    }
    Continue();
  }

 private:
  void Continue() {
    if (received_.fault.ok() && !assembler_.complete()) return this->Read(&continuation_.emplace());
    received_.tensors = std::move(assembler_.tensors());
    this->Answer(received_);
  }

  TensorCall<Request> received_;
  std::optional<Request> continuation_;
  TensorAssembler assembler_;
};

// Reads a merge to its end.
class MergeReactor final : public CallReactor<grpc::ServerReadReactor<v1::MergeRequest>> {
 public:
  MergeReactor(OpenCall call, v1::MergeResponse* response)
      : CallReactor(std::move(call)),
        merge_(context().max_tensor_bytes, &memory()),
        response_(*response) {
    Read(&request_);
  }

  void OnReadDone(bool ok) override {
    StopTimer();
    if (!ok) return stalled() ? End(absl::CancelledError()) : OnWorker([this] { Conclude(); });
    if (std::exchange(started_, true)) return Take();
    const int64_t count = std::clamp<int64_t>(request_.summary_count(), 1, 1 << 30);
    const int64_t tile_count = std::clamp<int64_t>(request_.tile_count(), 0, 1 << 30);
    const int64_t bytes = count * kUsualSummaryBytes + tile_count * kMostTileBytes +
                          static_cast<int64_t>(request_.ByteSizeLong());
    WithMemory(std::min(bytes, context().max_tensor_bytes), [this] { Take(); });
  }

 private:
  static constexpr int64_t kUsualSummaryBytes = 64 << 10;
  static constexpr int64_t kMostTileBytes = 1040 << 10;  // With its copy in a delta.

  void Take() {
    const absl::Status status = merge_.Add(std::exchange(request_, {}));
    status.ok() ? Read(&request_) : End(status);
  }

  void Conclude() {
    const auto timer = NewTimer();
    Reply(workers(), Serve(context(), std::move(merge_)),
          [this, timer](absl::StatusOr<v1::MergeResponse> response) {
            timer->Stop();
            if (response.ok()) response_ = std::move(*response);
            End(response.status());
          });
  }

  v1::MergeRequest request_;
  IncomingMerge merge_;
  bool started_ = false;
  v1::MergeResponse& response_;
};

}  // namespace calibrant
