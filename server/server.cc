#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "common/grpc.h"
#include "kernels/base/status.h"
#include "server/endpoint.h"
#include "server/http/http_server.h"
#include "server/metrics/metrics.h"
#include "server/registry/registry.h"
#include "server/rpc/service.h"

namespace calibrant {
namespace {

// Calls that are still open after this are cancelled.
constexpr std::chrono::seconds kDrainTime(10);

absl::StatusOr<Endpoint> Permitted(const char* flag, const std::string& address, bool insecure) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Annotate(Endpoint::Resolve(address), flag));
  if (insecure || endpoint.IsLoopback()) return endpoint;
  return InvalidArgument(
      "{} {} is beyond loopback, where anyone who can reach it could read and change all data; "
      "pass --insecure to allow that",
      flag, address);
}

}  // namespace

Server::Server() = default;

absl::Status Server::Check(const Options& options) {
  RETURN_IF_ERROR(Permitted("--listen", options.listen, options.insecure).status());
  return Permitted("--http", options.http, options.insecure).status();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options,
                                                      std::unique_ptr<Store> store,
                                                      std::unique_ptr<Backend> backend) {
  std::unique_ptr<Server> server(new Server);
  server->metrics_ = std::make_unique<Metrics>(backend->device(), backend->description());
  server->backend_ = std::move(backend);
  const auto on_commit = [&metrics = *server->metrics_](const absl::Status& status, auto duration) {
    metrics.CountCommit(status, duration);
    if (!status.ok())
      spdlog::error("a commit failed, and its streams must resend: {}", MessageOf(status));
  };
  server->registry_ =
      std::make_unique<Registry>(std::move(store), Registry::Options{.on_commit = on_commit});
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

absl::Status Server::ServeHttp(const Options& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Permitted("--http", options.http, options.insecure));
  HttpServer::Routes routes;
  routes["/"] = [] { return HttpResponse{.body = "Calibrant\n\n/metrics\n/healthz\n/readyz\n"}; };
  routes["/healthz"] = [] { return HttpResponse{.body = "ok\n"}; };
  routes["/readyz"] = [this] {
    return ready_ ? HttpResponse{200, "ready\n"} : HttpResponse{503, "not ready\n"};
  };
  routes["/metrics"] = [this] {
    return HttpResponse{200, metrics_->Serialize(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  ASSIGN_OR_RETURN(http_, HttpServer::Start(endpoint, std::move(routes)));
  endpoint.port = http_->port();
  http_address_ = endpoint.ToString();
  return absl::OkStatus();
}

absl::Status Server::ServeGrpc(const Options& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, Permitted("--listen", options.listen, options.insecure));
  const int cores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  service_ =
      std::make_unique<Service>(IngestContext{*registry_, *backend_, options.max_tensor_bytes},
                                *metrics_, options.threads > 0 ? options.threads : cores);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(service_->grpc_service());
  builder.AddListeningPort(endpoint.ToString(), grpc::InsecureServerCredentials(), &endpoint.port);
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
