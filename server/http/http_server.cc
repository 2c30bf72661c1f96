#include "server/http/http_server.h"

#include <microhttpd.h>

#include <cerrno>
#include <string_view>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr unsigned kMaxConnections = 256;
constexpr unsigned kIdleSeconds = 30;

HttpResponse Route(const HttpServer::Routes& routes, std::string_view method, const char* path) {
  if (method != "GET" && method != "HEAD")
    return {MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD\n"};
  const auto route = routes.find(path);
  return route == routes.end() ? HttpResponse{MHD_HTTP_NOT_FOUND, "not found\n"} : route->second();
}

MHD_Result Answer(void* routes, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*body*/, size_t* /*body_size*/,
                  void** /*state*/) {
  HttpResponse answer = Route(*static_cast<const HttpServer::Routes*>(routes), method, path);
  MHD_Response* response = MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                                           MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", answer.content_type.c_str());
  MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
  if (answer.status == MHD_HTTP_METHOD_NOT_ALLOWED)
    MHD_add_response_header(response, "Allow", "GET, HEAD");
  const MHD_Result result = MHD_queue_response(connection, answer.status, response);
  MHD_destroy_response(response);
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Endpoint& endpoint,
                                                              Routes routes) {
  auto server = std::make_unique<HttpServer>(std::move(routes));
  unsigned flags = MHD_USE_AUTO_INTERNAL_THREAD;
  if (endpoint.address.ss_family == AF_INET6) flags |= MHD_USE_DUAL_STACK;
  server->daemon_ =
      MHD_start_daemon(flags, 0, nullptr, nullptr, Answer, &server->routes_, MHD_OPTION_SOCK_ADDR,
                       &endpoint.address, MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
                       MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  if (server->daemon_ == nullptr) {
    return Unavailable("cannot serve HTTP on {}: {}", endpoint.ToString(),
                       std::generic_category().message(errno));
  }
  return server;
}

HttpServer::~HttpServer() {
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

int HttpServer::port() const {
  return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

}  // namespace calibrant
