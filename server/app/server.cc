#include "server/app/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "common/grpc.h"
#include "common/name.h"
#include "kernels/base/status.h"
#include "server/access/endpoint.h"
#include "server/core/upkeep.h"
#include "server/devices/watched_backend.h"
#include "server/fleet/survey_thread.h"
#include "server/http/api.h"
#include "server/http/static_files.h"
#include "server/limits/periodic.h"
#include "server/metrics/metrics.h"
#include "server/rpc/service.h"

namespace calibrant {
namespace {

constexpr std::chrono::milliseconds kHealthWatchTime(100);
constexpr const char* kServiceName = "calibrant.v1.Calibrant";

constexpr int kMaxReflectionThreads = 256;

int CoreCount() { return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)); }

absl::StatusOr<Endpoint> Permitted(const char* flag, const std::string& address,
                                   const Server::Options& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Annotate(Endpoint::Resolve(address), flag));
  if (options.insecure || options.credentials.secure() || endpoint.IsLoopback()) return endpoint;
  return InvalidArgument(
      "{} {} is beyond loopback, where anyone who can reach it could read and change all data; "
      "pass --tls-cert and --tls-key with --tokens or --tls-client-ca, or else --insecure",
      flag, address);
}

std::shared_ptr<grpc::ServerCredentials> GrpcCredentials(const TlsCredentials& tls) {
  if (tls.cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_ca;
  options.pem_key_cert_pairs = {{tls.key, tls.cert}};
  return grpc::SslServerCredentials(options);
}

}  // namespace

Server::Server(Credentials credentials, int64_t held_bytes)
    : credentials_(std::move(credentials)), held_memory_(held_bytes) {}

absl::StatusOr<Credentials> Server::Check(const Options& options) {
  ASSIGN_OR_RETURN(Credentials credentials, Credentials::Load(options.credentials));
  RETURN_IF_ERROR(Permitted("--listen", options.listen, options).status());
  RETURN_IF_ERROR(Permitted("--http", options.http, options).status());
  return credentials;
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options,
                                                      std::unique_ptr<Store> store,
                                                      std::unique_ptr<Backend> backend,
                                                      Credentials credentials) {
  std::unique_ptr<Server> server(new Server(std::move(credentials), options.memory.held_bytes()));
  server->metrics_ = std::make_unique<Metrics>(backend->device(), backend->description());
  const auto on_fault = [&self = *server](const absl::Status& status) {
    spdlog::error("the device has failed, and the server must be restarted: {}", MessageOf(status));
    if (self.serving_.exchange(false)) self.grpc_->GetHealthCheckService()->Shutdown();
  };
  server->backend_ = std::make_unique<WatchedBackend>(std::move(backend), on_fault);
  RETURN_IF_ERROR(server->OpenCore(options, std::move(store)));
  RETURN_IF_ERROR(server->ServeHttp(options));
  RETURN_IF_ERROR(server->ServeGrpc(options));
  server->serving_ = true;

  auto watch = [&self = *server, was_ready = std::optional<bool>()](const auto&) mutable {
    self.NoteStoreHealth(self.core_->journal.health().status());
    const bool is_ready = self.IsReady();
    if (std::exchange(was_ready, is_ready) == is_ready) return;
    for (const char* service : {"", kServiceName})
      self.grpc_->GetHealthCheckService()->SetServingStatus(service, is_ready);
  };
  watch(std::stop_token());
  server->health_watch_ = RunPeriodically(kHealthWatchTime, watch);
  return server;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a stream has an owner while it is drained.
Server::~Server() {
  serving_ = false;
  health_watch_ = {};
  if (grpc_ == nullptr) return;
  grpc_->GetHealthCheckService()->Shutdown();
  service_->Drain();
  grpc_->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

absl::Status Server::OpenCore(const Options& options, std::unique_ptr<Store> store) {
  const auto on_commit = [this](const absl::Status& status, auto duration) {
    metrics_->CountCommit(status, duration);
    if (absl::IsAborted(status)) {
      spdlog::warn("a commit failed, and its streams must resend: {}", MessageOf(status));
    } else if (!status.ok()) {
      NoteStoreHealth(status);
    }
  };
  ASSIGN_OR_RETURN(core_, Core::Open(std::move(store), {.limits = options.limits,
                                                        .memory = options.memory,
                                                        .slow_cores = std::max(CoreCount() / 2, 1),
                                                        .journal = {.on_commit = on_commit}}));
  upkeep_ = std::make_unique<Upkeep>(
      *core_, Upkeep::Options{options.expire_idle_scopes,
                              [this](int count) { metrics_->folds().Increment(count); }});
  surveyor_ = std::make_unique<Surveyor>(
      core_->cache.loader(),
      Surveyor::Options{options.tensor_metrics, options.memory.survey_bytes(),
                        options.limits.max_sources});
  surveys_ = KeepSurveying(*surveyor_, core_->slow_lane,
                           [this] { return metrics_->received_bytes().Value(); });
  return absl::OkStatus();
}

void Server::NoteStoreHealth(const absl::Status& health) {
  if (store_was_writable_.exchange(health.ok()) == health.ok()) return;
  if (health.ok()) return spdlog::info("the store can be written again");
  spdlog::error("the server cannot commit, and is not ready: {}", MessageOf(health));
}

bool Server::IsReady() const {
  return serving_ && !backend_->failed() && core_->journal.health().status().ok();
}

absl::Status Server::ServeHttp(const Options& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Permitted("--http", options.http, options));
  HttpServer::Routes routes;
  routes.probes["/healthz"] = [this] {
    return backend_->failed() ? HttpResponse{503, "the device has failed\n"}
                              : HttpResponse{200, "ok\n"};
  };
  routes.probes["/readyz"] = [this] {
    return IsReady() ? HttpResponse{200, "ready\n"} : HttpResponse{503, "not ready\n"};
  };
  AddDashboard(routes);
  AddApi(*core_, held_memory_, *surveyor_, routes);
  routes.pages["/metrics"] = [this, caps = options.series_caps](const HttpRequest& request) {
    metrics_->held_bytes().Set(static_cast<double>(held_memory_.used()));
    metrics_->cache_bytes().Set(static_cast<double>(core_->cache.bytes()));
    metrics_->store_writable().Set(core_->journal.health().status().ok() ? 1 : 0);
    metrics_->slow_calls().Set(core_->slow_lane.call_count());
    return HttpResponse{
        200,
        metrics_->Serialize() + SerializeFleetMetrics(*surveyor_->latest(), request.rights, caps),
        "text/plain; version=0.0.4; charset=utf-8"};
  };
  ASSIGN_OR_RETURN(http_, HttpServer::Start(endpoint, credentials_, std::move(routes)));
  endpoint.port = http_->port();
  http_address_ = endpoint.ToString();
  return absl::OkStatus();
}

absl::Status Server::ServeGrpc(const Options& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Permitted("--listen", options.listen, options));
  service_ = std::make_unique<Service>(
      RequestContext{*core_, *backend_, held_memory_,
                     std::min(options.max_tensor_bytes, held_memory_.capacity())},
      credentials_.tokens, *metrics_,
      Service::Options{options.threads > 0 ? options.threads : CoreCount(), options.max_streams,
                       options.memory.queue_bytes(), options.stall_timeout});

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(service_->grpc_service());
  builder.AddListeningPort(endpoint.ToString(), GrpcCredentials(credentials_.tls), &endpoint.port);
  // Each reflection stream takes a thread, and needs no token.
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxReflectionThreads));
  // Or a second server would bind the same port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 3 * kKeepaliveIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 3 * kKeepaliveTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveIntervalMs / 2);
  grpc_ = builder.BuildAndStart();
  if (grpc_ == nullptr)
    return Unavailable("cannot serve gRPC on {}; is the port in use?", options.listen);
  grpc_address_ = endpoint.ToString();
  return absl::OkStatus();
}

}  // namespace calibrant
