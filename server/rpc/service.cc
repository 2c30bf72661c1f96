#include "server/rpc/service.h"

#include <mutex>
#include <set>
#include <utility>

#include "calibrant/v1/calibrant.grpc.pb.h"
#include "common/grpc.h"
#include "server/rpc/call_reactors.h"
#include "server/rpc/handlers.h"
#include "server/rpc/stream_reactor.h"
#include "server/rpc/worker_pool.h"

namespace calibrant {
namespace {

using Api = v1::Calibrant;

// Each mixin serves one method by callback.
template <template <typename> class First, template <typename> class... Rest>
struct With {
  using Type = First<typename With<Rest...>::Type>;
};

template <template <typename> class Last>
struct With<Last> {
  using Type = Last<Api::Service>;
};

using CallbackMethods =
    With<Api::WithRawCallbackMethod_Observe, Api::WithRawCallbackMethod_Quantize,
         Api::WithCallbackMethod_ResumeWriter, Api::WithCallbackMethod_Declare,
         Api::WithCallbackMethod_Get, Api::WithCallbackMethod_List, Api::WithCallbackMethod_Value,
         Api::WithCallbackMethod_Delete, Api::WithCallbackMethod_Gradient,
         Api::WithCallbackMethod_RunOp, Api::WithCallbackMethod_Merge,
         Api::WithCallbackMethod_CreateSnapshot, Api::WithCallbackMethod_ListSnapshots,
         Api::WithCallbackMethod_DeleteSnapshot, Api::WithCallbackMethod_Restore,
         Api::WithCallbackMethod_Compare, Api::WithCallbackMethod_Export>::Type;
using Context = grpc::CallbackServerContext;
using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// These threads mostly wait for commits, and all that wait share one.
constexpr int kCallThreads = 16;

// Ends a call that has one reply.
template <typename Reactor, typename Response>
std::function<void(absl::StatusOr<Response>)> Finisher(Reactor* reactor, Response* response) {
  return [=](absl::StatusOr<Response> result) {
    const grpc::Status status = ToGrpc(result.status());
    if (result.ok()) *response = *std::move(result);
    reactor->Finish(status);
  };
}

}  // namespace

class Service::Methods final : public CallbackMethods {
 public:
  Methods(const IngestContext& context, Metrics& metrics, int ingest_threads)
      : context_(context), metrics_(metrics), ingest_workers_(ingest_threads) {}

  RawReactor* Observe(Context* /*context*/) override { return OpenStream("Observe", false); }
  RawReactor* Quantize(Context* /*context*/) override { return OpenStream("Quantize", true); }

  grpc::ServerUnaryReactor* ResumeWriter(Context* context, const v1::ResumeWriterRequest* request,
                                         v1::ResumeWriterResponse* response) override {
    return Unary("ResumeWriter", context, request, response);
  }

  grpc::ServerUnaryReactor* Declare(Context* context, const v1::DeclareRequest* request,
                                    v1::DeclareResponse* response) override {
    return Unary("Declare", context, request, response);
  }

  grpc::ServerUnaryReactor* Get(Context* context, const v1::GetRequest* request,
                                v1::Stats* response) override {
    return Unary("Get", context, request, response);
  }

  grpc::ServerUnaryReactor* List(Context* context, const v1::ListRequest* request,
                                 v1::ListResponse* response) override {
    return Unary("List", context, request, response);
  }

  grpc::ServerUnaryReactor* Delete(Context* context, const v1::DeleteRequest* request,
                                   v1::DeleteResponse* response) override {
    return Unary("Delete", context, request, response);
  }

  grpc::ServerUnaryReactor* CreateSnapshot(Context* context,
                                           const v1::CreateSnapshotRequest* request,
                                           v1::Snapshot* response) override {
    return Unary("CreateSnapshot", context, request, response);
  }

  grpc::ServerUnaryReactor* ListSnapshots(Context* context, const v1::ListSnapshotsRequest* request,
                                          v1::ListSnapshotsResponse* response) override {
    return Unary("ListSnapshots", context, request, response);
  }

  grpc::ServerUnaryReactor* DeleteSnapshot(Context* context,
                                           const v1::DeleteSnapshotRequest* request,
                                           v1::DeleteSnapshotResponse* response) override {
    return Unary("DeleteSnapshot", context, request, response);
  }

  grpc::ServerUnaryReactor* Restore(Context* context, const v1::RestoreRequest* request,
                                    v1::RestoreResponse* response) override {
    return Unary("Restore", context, request, response);
  }

  grpc::ServerUnaryReactor* Compare(Context* context, const v1::CompareRequest* request,
                                    v1::CompareResponse* response) override {
    return Unary("Compare", context, request, response);
  }

  grpc::ServerWriteReactor<v1::ValueResponse>* Value(Context* /*context*/,
                                                     const v1::ValueRequest* request) override {
    return Download<v1::ValueResponse>("Value", request);
  }

  grpc::ServerWriteReactor<v1::ExportResponse>* Export(Context* /*context*/,
                                                       const v1::ExportRequest* request) override {
    return Download<v1::ExportResponse>("Export", request);
  }

  grpc::ServerBidiReactor<v1::GradientRequest, v1::GradientResponse>* Gradient(
      Context* /*context*/) override {
    return Compute<v1::GradientRequest, v1::GradientResponse>("Gradient");
  }

  grpc::ServerBidiReactor<v1::RunOpRequest, v1::RunOpResponse>* RunOp(
      Context* /*context*/) override {
    return Compute<v1::RunOpRequest, v1::RunOpResponse>("RunOp");
  }

  grpc::ServerReadReactor<v1::MergeRequest>* Merge(Context* /*context*/,
                                                   v1::MergeResponse* response) override {
    return new MergeReactor(context_.max_tensor_bytes, [=, this](auto* reactor, auto* merge) {
      const auto handle = [=, this]() -> absl::StatusOr<v1::MergeResponse> {
        RETURN_IF_ERROR(merge->status());
        return Handle(context_.registry, *std::move(*merge));
      };
      Run("Merge", handle, Finisher(reactor, response));
    });
  }

  void Drain() {
    std::unique_lock lock(mu_);
    draining_ = true;
    const auto streams = streams_;
    lock.unlock();
    for (const auto& stream : streams) stream->Drain();
  }

 private:
  // Calls `handle` on a worker, and gives the result to `reply` there.
  template <typename Handler, typename Reply>
  void Run(const char* name, Handler handle, Reply reply) {
    Metrics::Method& method = metrics_.Called(name);
    call_workers_.Post(
        [=, this, &method, timer = std::make_shared<Metrics::Timer>(method)]() mutable {
          auto result = handle();
          timer.reset();
          metrics_.CountError(method, result.status());
          reply(std::move(result));
        });
  }

  template <typename Response, typename Request>
  ReplyReactor<Response>* Download(const char* name, const Request* request) {
    auto* reactor = new ReplyReactor<Response>;
    Run(
        name, [=, this] { return Handle(context_.registry, *request); },
        [=](auto replies) { reactor->Reply(std::move(replies)); });
    return reactor;
  }

  template <typename Request, typename Response>
  TensorCallReactor<Request, Response>* Compute(const char* name) {
    return new TensorCallReactor<Request, Response>(
        context_.max_tensor_bytes, [=, this](auto* reactor, auto* call) {
          Run(
              name, [=, this] { return Handle(context_, *call); },
              [=](auto replies) { reactor->Reply(std::move(replies)); });
        });
  }

  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* Unary(const char* name, Context* context, const Request* request,
                                  Response* response) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    Run(
        name, [=, this] { return Handle(context_.registry, *request); },
        Finisher(reactor, response));
    return reactor;
  }

  RawReactor* OpenStream(const char* name, bool quantize_all) {
    const auto stream =
        std::make_shared<StreamReactor>(ingest_workers_, metrics_, metrics_.Called(name));
    stream->Start(context_, quantize_all, [this, weak = std::weak_ptr(stream)] {
      const std::lock_guard lock(mu_);
      streams_.erase(weak.lock());
      metrics_.open_streams().Decrement();
    });
    const std::lock_guard lock(mu_);
    streams_.insert(stream);
    metrics_.open_streams().Increment();
    if (draining_) stream->Drain();
    return stream.get();
  }

  const IngestContext context_;
  Metrics& metrics_;

  std::mutex mu_;  // Guards the next two.
  std::set<std::shared_ptr<StreamReactor>> streams_;
  bool draining_ = false;

  WorkerPool ingest_workers_;
  WorkerPool call_workers_{kCallThreads};
};

Service::Service(const IngestContext& context, Metrics& metrics, int ingest_threads)
    : methods_(std::make_unique<Methods>(context, metrics, ingest_threads)) {}

Service::~Service() = default;

grpc::Service* Service::grpc_service() { return methods_.get(); }

void Service::Drain() { methods_->Drain(); }

}  // namespace calibrant
