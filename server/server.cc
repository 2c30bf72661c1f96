#include "server/server.h"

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
#include "server/devices/watched_backend.h"
#include "server/endpoint.h"
#include "server/fleet/survey_thread.h"
#include "server/http/api.h"
#include "server/http/static_files.h"
#include "server/limits/periodic.h"
#include "server/metrics/metrics.h"
#include "server/registry/registry.h"
#include "server/rpc/service.h"

namespace calibrant {
namespace {

// Calls that are still open after this are cancelled.
constexpr std::chrono::seconds kDrainTime(10);

constexpr int kMaxReflectionThreads = 256;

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

absl::Status Server::Check(const Options& options) {
  RETURN_IF_ERROR(Credentials::Load(options.credentials).status());
  RETURN_IF_ERROR(Permitted("--listen", options.listen, options).status());
  return Permitted("--http", options.http, options).status();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options,
                                                      std::unique_ptr<Store> store,
                                                      std::unique_ptr<Backend> backend) {
  ASSIGN_OR_RETURN(Credentials credentials, Credentials::Load(options.credentials));
  std::unique_ptr<Server> server(new Server(std::move(credentials), options.memory.held_bytes()));
  server->metrics_ = std::make_unique<Metrics>(backend->device(), backend->description());
  const auto on_fault = [&self = *server](const absl::Status& status) {
    spdlog::error("the device has failed, and the server must be restarted: {}", MessageOf(status));
    if (self.ready_.exchange(false)) self.grpc_->GetHealthCheckService()->Shutdown();
  };
  server->backend_ = std::make_unique<WatchedBackend>(std::move(backend), on_fault);
  const auto on_commit = [&metrics = *server->metrics_](const absl::Status& status, auto duration) {
    metrics.CountCommit(status, duration);
    if (status.ok()) return;
    spdlog::log(absl::IsAborted(status) ? spdlog::level::warn : spdlog::level::err,
                "a commit failed, and its streams must resend: {}", MessageOf(status));
  };
  ASSIGN_OR_RETURN(server->surveyed_store_, store->Another());
  server->surveyor_ = std::make_unique<Surveyor>(*server->surveyed_store_, options.tensor_metrics);
  server->surveys_ = KeepSurveying(*server->surveyor_, [&metrics = *server->metrics_] {
    return metrics.received_bytes().Value();
  });
  server->registry_ = std::make_unique<Registry>(
      std::move(store), Registry::Options{.limits = options.limits,
                                          .cache_bytes = options.memory.cache_bytes(),
                                          .on_commit = on_commit});
  if (options.expire_idle_scopes.count() > 0) server->ExpireIdleScopes(options.expire_idle_scopes);
  RETURN_IF_ERROR(server->ServeHttp(options));
  RETURN_IF_ERROR(server->ServeGrpc(options));
  server->ready_ = true;
  return server;
}

Server::~Server() {
  ready_ = false;
  if (grpc_ == nullptr) return;
  grpc_->GetHealthCheckService()->Shutdown();
  service_->Drain();
  grpc_->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

void Server::ExpireIdleScopes(std::chrono::milliseconds idle) {
  const auto period = std::min<std::chrono::milliseconds>(idle / 4, std::chrono::hours(1));
  expiry_ = RunPeriodically(period, [this, idle] {
    const auto scopes = registry_->DeleteIdleScopes(std::chrono::ceil<std::chrono::seconds>(idle));
    if (!scopes.ok())
      return spdlog::error("idle scopes cannot expire: {}", MessageOf(scopes.status()));
    for (const std::string& scope : *scopes)
      spdlog::info("scope {} was idle, and has expired", Printable(scope));
  });
}

absl::Status Server::ServeHttp(const Options& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Permitted("--http", options.http, options));
  HttpServer::Routes routes;
  routes.probes["/healthz"] = [this] {
    return backend_->failed() ? HttpResponse{503, "the device has failed\n"}
                              : HttpResponse{200, "ok\n"};
  };
  routes.probes["/readyz"] = [this] {
    return ready_ && !backend_->failed() ? HttpResponse{200, "ready\n"}
                                         : HttpResponse{503, "not ready\n"};
  };
  AddDashboard(routes);
  AddApi(*registry_, *surveyor_, routes);
  routes.pages["/metrics"] = [this, caps = options.series_caps](const HttpRequest& request) {
    metrics_->held_bytes().Set(static_cast<double>(held_memory_.used()));
    metrics_->cache_bytes().Set(static_cast<double>(registry_->cache_bytes()));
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
  const int cores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  service_ = std::make_unique<Service>(
      RequestContext{*registry_, *backend_, held_memory_,
                     std::min(options.max_tensor_bytes, held_memory_.capacity())},
      credentials_.tokens, *metrics_,
      Service::Options{options.threads > 0 ? options.threads : cores, options.max_streams,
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
  grpc_->GetHealthCheckService()->SetServingStatus("calibrant.v1.Calibrant", true);
  grpc_address_ = endpoint.ToString();
  return absl::OkStatus();
}

}  // namespace calibrant
