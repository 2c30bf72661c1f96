#include "server/http/http_server.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <microhttpd.h>
#include <poll.h>

#include <cerrno>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr unsigned kMaxConnections = 256;
constexpr unsigned kIdleSeconds = 30;

// Each connection has a thread, so that an export holds no probe up.
constexpr unsigned kThreading = MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION;

// libmicrohttpd asks for a client's certificate, and leaves the check to us.
bool HasTrustedCertificate(MHD_Connection* connection) {
  const MHD_ConnectionInfo* info =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
  std::string purpose = GNUTLS_KP_TLS_WWW_CLIENT;
  gnutls_typed_vdata_st wanted = {GNUTLS_DT_KEY_PURPOSE_OID,
                                  reinterpret_cast<unsigned char*>(purpose.data()), 0};
  unsigned faults = 0;
  return info != nullptr &&
         gnutls_certificate_verify_peers(static_cast<gnutls_session_t>(info->tls_session), &wanted,
                                         1, &faults) == 0 &&
         faults == 0;
}

std::vector<MHD_OptionItem> TlsOptions(const TlsCredentials& tls) {
  std::vector<MHD_OptionItem> options;
  const auto add = [&](MHD_OPTION option, const char* text) {
    if (*text != '\0') options.push_back({option, 0, const_cast<char*>(text)});
  };
  add(MHD_OPTION_HTTPS_MEM_CERT, tls.cert.c_str());
  add(MHD_OPTION_HTTPS_MEM_KEY, tls.key.c_str());
  add(MHD_OPTION_HTTPS_MEM_TRUST, tls.client_ca.c_str());
  if (!tls.cert.empty()) add(MHD_OPTION_HTTPS_PRIORITIES, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1");
  options.push_back({MHD_OPTION_END, 0, nullptr});
  return options;
}

MHD_Result AddParameter(void* request, MHD_ValueKind /*kind*/, const char* key, size_t key_size,
                        const char* value, size_t value_size) {
  static_cast<HttpRequest*>(request)->parameters[{key, key_size}] =
      value != nullptr ? std::string(value, value_size) : "";
  return MHD_YES;
}

MHD_Result Answer(void* server, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*body*/, size_t* body_size, void** state) {
  // An answer to the first call, which has only the headers, would close the connection.
  if (std::exchange(*state, server) == nullptr || std::exchange(*body_size, 0) != 0) return MHD_YES;
  HttpResponse answer = static_cast<const HttpServer*>(server)->Route(connection, method, path);
  MHD_Response* response = MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                                           MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", answer.content_type.c_str());
  MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
  MHD_add_response_header(response, "Content-Security-Policy",
                          "default-src 'self'; base-uri 'none'; frame-ancestors 'none'");
  MHD_add_response_header(response, "Cache-Control", "no-store");
  if (!answer.attachment.empty()) {
    const std::string value = fmt::format(R"(attachment; filename="{}")", answer.attachment);
    MHD_add_response_header(response, "Content-Disposition", value.c_str());
  }
  if (!answer.warnings.empty())
    MHD_add_response_header(response, "Calibrant-Warnings", answer.warnings.c_str());
  if (answer.status == MHD_HTTP_METHOD_NOT_ALLOWED)
    MHD_add_response_header(response, "Allow", "GET, HEAD");
  if (answer.status == MHD_HTTP_UNAUTHORIZED)
    MHD_add_response_header(response, "WWW-Authenticate", R"(Basic realm="Calibrant")");
  const MHD_Result result = MHD_queue_response(connection, answer.status, response);
  MHD_destroy_response(response);
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Endpoint& endpoint,
                                                              const Credentials& credentials,
                                                              Routes routes) {
  auto server = std::make_unique<HttpServer>(credentials, std::move(routes));
  unsigned flags = kThreading;
  if (endpoint.address.ss_family == AF_INET6) flags |= MHD_USE_DUAL_STACK;
  if (!credentials.tls.cert.empty()) flags |= MHD_USE_TLS;
  const std::vector<MHD_OptionItem> tls = TlsOptions(credentials.tls);
  server->daemon_ = MHD_start_daemon(
      flags, 0, nullptr, nullptr, Answer, server.get(), MHD_OPTION_ARRAY, tls.data(),
      MHD_OPTION_SOCK_ADDR, &endpoint.address, MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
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

HttpResponse HttpServer::Route(MHD_Connection* connection, std::string_view method,
                               const char* path) const {
  if (method != "GET" && method != "HEAD")
    return {MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD\n"};
  if (const auto probe = routes_.probes.find(path); probe != routes_.probes.end())
    return probe->second();

  if (!credentials_.tls.client_ca.empty() && !HasTrustedCertificate(connection))
    return {MHD_HTTP_FORBIDDEN, "the server needs a client certificate that it trusts\n"};
  const char* header = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
  const auto rights = credentials_.tokens.Authenticate(header != nullptr ? header : "");
  if (!rights.ok()) return {MHD_HTTP_UNAUTHORIZED, "the server needs a token that it knows\n"};
  const auto page = routes_.pages.find(path);
  if (page == routes_.pages.end()) return {MHD_HTTP_NOT_FOUND, "not found\n"};
  const int socket =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
  HttpRequest request = {.rights = **rights, .is_cancelled = [socket] {
                           pollfd peer = {socket, POLLRDHUP};
                           return poll(&peer, 1, /*timeout=*/0) > 0;
                         }};
  MHD_get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, AddParameter, &request);
  return page->second(request);
}

int HttpServer::port() const {
  return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

}  // namespace calibrant
