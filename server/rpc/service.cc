#include "server/rpc/service.h"

#include <spdlog/spdlog.h>

#include <mutex>
#include <set>
#include <utility>

#include "calibrant/v1/calibrant.grpc.pb.h"
#include "common/grpc.h"
#include "server/rpc/backup_reactors.h"
#include "server/rpc/call_reactors.h"
#include "server/rpc/handlers.h"
#include "server/rpc/reply.h"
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
         Api::WithCallbackMethod_GetSettings, Api::WithCallbackMethod_Get,
         Api::WithCallbackMethod_List, Api::WithCallbackMethod_Value,
         Api::WithCallbackMethod_SecondMoments, Api::WithCallbackMethod_Delete,
         Api::WithCallbackMethod_Gradient, Api::WithCallbackMethod_RunOp,
         Api::WithCallbackMethod_Merge, Api::WithCallbackMethod_CreateSnapshot,
         Api::WithCallbackMethod_ListSnapshots, Api::WithCallbackMethod_DeleteSnapshot,
         Api::WithCallbackMethod_Restore, Api::WithCallbackMethod_Compare,
         Api::WithCallbackMethod_ListIncidents, Api::WithCallbackMethod_Export,
         Api::WithCallbackMethod_Backup, Api::WithCallbackMethod_Load>::Type;
using Context = grpc::CallbackServerContext;
using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Calls are short, but most wait for the store for some of their time.
constexpr int kCallThreads = 8;

// Of a declaration whose commit meets another server's.
constexpr int kMaxDeclareTries = 3;

std::string_view AuthorizationOf(const Context& call) {
  const auto found = call.client_metadata().find("authorization");
  if (found == call.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

}  // namespace

class Service::Methods final : public CallbackMethods {
 public:
  Methods(const RequestContext& context, const Tokens& tokens, Metrics& metrics,
          const Options& options)
      : context_(context),
        tokens_(tokens),
        metrics_(metrics),
        queue_bytes_(options.queue_bytes),
        slots_(options.max_streams),
        stalls_(options.stall_timeout),
        ingest_workers_(options.ingest_threads) {}

  RawReactor* Observe(Context* context) override { return OpenStream("Observe", context, false); }
  RawReactor* Quantize(Context* context) override { return OpenStream("Quantize", context, true); }

  grpc::ServerUnaryReactor* ResumeWriter(Context* context, const v1::ResumeWriterRequest* request,
                                         v1::ResumeWriterResponse* response) override {
    return Unary("ResumeWriter", context, request, response);
  }

  grpc::ServerUnaryReactor* Declare(Context* context, const v1::DeclareRequest* request,
                                    v1::DeclareResponse* response) override {
    return Unary("Declare", context, request, response);
  }

  grpc::ServerUnaryReactor* GetSettings(Context* context, const v1::GetSettingsRequest* request,
                                        v1::GetSettingsResponse* response) override {
    return Unary("GetSettings", context, request, response);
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

  grpc::ServerUnaryReactor* ListIncidents(Context* context, const v1::ListIncidentsRequest* request,
                                          v1::ListIncidentsResponse* response) override {
    return Unary("ListIncidents", context, request, response);
  }

  grpc::ServerWriteReactor<v1::ValueResponse>* Value(Context* context,
                                                     const v1::ValueRequest* request) override {
    return Download<v1::ValueResponse>("Value", context, request);
  }

  grpc::ServerWriteReactor<v1::SecondMomentsResponse>* SecondMoments(
      Context* context, const v1::SecondMomentsRequest* request) override {
    return Download<v1::SecondMomentsResponse>("SecondMoments", context, request);
  }

  grpc::ServerWriteReactor<v1::ExportResponse>* Export(Context* context,
                                                       const v1::ExportRequest* request) override {
    return Download<v1::ExportResponse>("Export", context, request);
  }

  grpc::ServerBidiReactor<v1::GradientRequest, v1::GradientResponse>* Gradient(
      Context* context) override {
    return Compute<v1::GradientRequest, v1::GradientResponse>("Gradient", context);
  }

  grpc::ServerBidiReactor<v1::RunOpRequest, v1::RunOpResponse>* RunOp(Context* context) override {
    return Compute<v1::RunOpRequest, v1::RunOpResponse>("RunOp", context);
  }

  grpc::ServerReadReactor<v1::MergeRequest>* Merge(Context* context,
                                                   v1::MergeResponse* response) override {
    return Open<grpc::ServerReadReactor<v1::MergeRequest>>(
        "Merge", context, call_workers_,
        [=](OpenCall call) { return new MergeReactor(std::move(call), response); });
  }

  grpc::ServerWriteReactor<v1::BackupResponse>* Backup(Context* context,
                                                       const v1::BackupRequest* request) override {
    return Open<grpc::ServerWriteReactor<v1::BackupResponse>>(
        "Backup", context, call_workers_,
        [=](OpenCall call) { return NewBackupReactor(std::move(call), request); });
  }

  grpc::ServerReadReactor<v1::LoadRequest>* Load(Context* context,
                                                 v1::LoadResponse* response) override {
    return Open<grpc::ServerReadReactor<v1::LoadRequest>>(
        "Load", context, call_workers_,
        [=](OpenCall call) { return NewLoadReactor(std::move(call), response); });
  }

  void Drain() {
    std::unique_lock lock(mu_);
    draining_ = true;
    const auto streams = streams_;
    lock.unlock();
    for (const auto& stream : streams) stream->Drain();
  }

 private:
  absl::StatusOr<RequestContext> Authenticate(const Context& call) const {
    RequestContext context = context_;
    context.is_cancelled = [&call] { return call.IsCancelled(); };
    ASSIGN_OR_RETURN(context.rights, tokens_.Authenticate(AuthorizationOf(call)));
    return context;
  }

  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* Unary(const char* name, Context* call, const Request* request,
                                  Response* response) {
    grpc::ServerUnaryReactor* reactor = call->DefaultReactor();
    Metrics::Method& method = metrics_.Called(name);
    const auto finish = [=, this, &method](const absl::Status& status) {
      metrics_.CountError(method, status);
      reactor->Finish(ToGrpc(status));
    };
    const absl::StatusOr<RequestContext> context = Authenticate(*call);
    if (!context.ok()) {
      finish(context.status());
      return reactor;
    }
    const auto timer = std::make_shared<Metrics::Timer>(method);
    const int tries = std::is_same_v<Request, v1::DeclareRequest> ? kMaxDeclareTries : 1;
    Try<Response>(*context, *request, tries, [=](absl::StatusOr<Response> result) {
      timer->Stop();
      if (result.ok()) *response = std::move(*result);
      finish(result.status());
    });
    return reactor;
  }

  // Has a worker serve the request, and again if it is Aborted and has tries left.
  template <typename Response, typename Request, typename Done>
  void Try(const RequestContext& context, const Request& request, int tries, const Done& done) {
    const auto on_result = [=, this, &request](absl::StatusOr<Response> result) {
      if (!absl::IsAborted(result.status()) || tries == 1) return done(std::move(result));
      Try<Response>(context, request, tries - 1, done);
    };
    call_workers_.Post(
        [=, this, &request] { Reply(call_workers_, Serve(context, request), on_result); });
  }

  // Has `make` start a streaming call, if its caller is known and there is room for it.
  template <typename Reactor, typename Make>
  Reactor* Open(const char* name, Context* call, WorkerPool& workers, const Make& make) {
    Metrics::Method& method = metrics_.Called(name);
    const absl::StatusOr<RequestContext> context = Authenticate(*call);
    auto slot = std::make_unique<Quota::Lease>(slots_);
    if (context.ok() && slot->TryReserve(1)) {
      auto stall = std::make_unique<StallWatch::Timer>(stalls_, [=] {
        spdlog::warn("{} from {} has stalled past --stall-timeout, and is cancelled", name,
                     call->peer());
        call->TryCancel();
      });
      return make(OpenCall{*context, workers, metrics_, method, std::move(slot), std::move(stall)});
    }
    const absl::Status reason =
        !context.ok()
            ? context.status()
            : ResourceExhausted("the server has the {} open streams that --max-streams allows",
                                slots_.capacity());
    metrics_.CountError(method, reason);
    return new RefusingReactor<Reactor>(reason);
  }

  template <typename Response, typename Request>
  grpc::ServerWriteReactor<Response>* Download(const char* name, Context* context,
                                               const Request* request) {
    return Open<grpc::ServerWriteReactor<Response>>(
        name, context, call_workers_,
        [=](OpenCall call) { return new DownloadReactor<Response>(std::move(call), request); });
  }

  template <typename Request, typename Response>
  grpc::ServerBidiReactor<Request, Response>* Compute(const char* name, Context* context) {
    return Open<grpc::ServerBidiReactor<Request, Response>>(
        name, context, call_workers_,
        [](OpenCall call) { return new TensorCallReactor<Request, Response>(std::move(call)); });
  }

  RawReactor* OpenStream(const char* name, Context* context, bool quantize_all) {
    return Open<RawReactor>(name, context, ingest_workers_, [&](OpenCall call) {
      const auto stream = std::make_shared<StreamReactor>(
          std::move(call), [this] { return queue_bytes_ / std::max<int64_t>(slots_.used(), 1); });
      stream->Start(quantize_all, [this, weak = std::weak_ptr(stream)] {
        const std::lock_guard lock(mu_);
        streams_.erase(weak.lock());
        metrics_.open_streams().Decrement();
      });
      const std::lock_guard lock(mu_);
      streams_.insert(stream);
      metrics_.open_streams().Increment();
      if (draining_) stream->Drain();
      return stream.get();
    });
  }

  const RequestContext context_;
  const Tokens& tokens_;
  Metrics& metrics_;
  const int64_t queue_bytes_;
  Quota slots_;
  StallWatch stalls_;

  std::mutex mu_;  // Guards the next two.
  std::set<std::shared_ptr<StreamReactor>> streams_;
  bool draining_ = false;

  WorkerPool ingest_workers_;
  WorkerPool call_workers_{kCallThreads};
};

Service::Service(const RequestContext& context, const Tokens& tokens, Metrics& metrics,
                 const Options& options)
    : methods_(std::make_unique<Methods>(context, tokens, metrics, options)) {}

Service::~Service() = default;

grpc::Service* Service::grpc_service() { return methods_.get(); }

void Service::Drain() { methods_->Drain(); }

}  // namespace calibrant
