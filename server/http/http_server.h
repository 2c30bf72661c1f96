// A small read-only HTTP server, on libmicrohttpd.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/endpoint.h"

struct MHD_Daemon;

namespace calibrant {

struct HttpResponse {
  unsigned status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

// Answers GET and HEAD on one thread of its own, until it is destroyed.
class HttpServer {
 public:
  using Routes = std::map<std::string, std::function<HttpResponse()>>;  // By path.

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Endpoint& endpoint, Routes routes);

  explicit HttpServer(Routes routes) : routes_(std::move(routes)) {}
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;

 private:
  Routes routes_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace calibrant
