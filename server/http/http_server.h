// A small read-only HTTP server, on libmicrohttpd.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/access/credentials.h"
#include "server/access/endpoint.h"
#include "server/http/message.h"

struct MHD_Connection;
struct MHD_Daemon;

namespace calibrant {

// Answers GET and HEAD on threads of its own, until it is destroyed.
class HttpServer {
 public:
  // By path.
  struct Routes {
    // For anyone, since an orchestrator has no credentials.
    std::map<std::string, std::function<HttpResponse()>> probes;
    // For callers with the certificate and the token that the server asks for.
    std::map<std::string, std::function<HttpResponse(const HttpRequest&)>> pages;
  };

  // `credentials` must outlive it.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Endpoint& endpoint,
                                                           const Credentials& credentials,
                                                           Routes routes);

  HttpServer(const Credentials& credentials, Routes routes)
      : credentials_(credentials), routes_(std::move(routes)) {}
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  int port() const;

  HttpResponse Route(MHD_Connection* connection, std::string_view method, const char* path) const;

 private:
  const Credentials& credentials_;
  Routes routes_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace calibrant
