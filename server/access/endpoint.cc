#include "server/access/endpoint.h"

#include <netdb.h>

#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::StatusOr<Endpoint> Endpoint::Resolve(const std::string& text) {
  const size_t colon = text.rfind(':');
  Endpoint endpoint;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &endpoint.port) || endpoint.port < 0 ||
      endpoint.port > 65535) {
    return InvalidArgument("'{}' is not HOST:PORT", Printable(text));
  }
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found)) {
    return InvalidArgument("cannot resolve '{}': {}", Printable(host), gai_strerror(error));
  }
  const absl::Cleanup release = [&] { freeaddrinfo(found); };
  // Where a name has both, IPv4 is what clients try by default.
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;

  char numeric[NI_MAXHOST] = {};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric, sizeof(numeric), nullptr, 0,
              NI_NUMERICHOST);
  std::memcpy(&endpoint.address, chosen->ai_addr, chosen->ai_addrlen);
  endpoint.host = numeric;
  return endpoint;
}

bool Endpoint::IsLoopback() const { return host.starts_with("127.") || host == "::1"; }

std::string Endpoint::ToString() const {
  return address.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host, port)
                                       : fmt::format("{}:{}", host, port);
}

}  // namespace calibrant
