// An address to listen on.
#pragma once

#include <sys/socket.h>

#include <string>

#include "absl/status/statusor.h"

namespace calibrant {

struct Endpoint {
  // Reads HOST:PORT, with an IPv6 host in brackets, and looks the host up.
  static absl::StatusOr<Endpoint> Resolve(const std::string& text);

  bool IsLoopback() const;

  // As HOST:PORT, with the host in numbers.
  std::string ToString() const;

  sockaddr_storage address = {};  // With the port that was asked for.
  std::string host;
  int port = 0;
};

}  // namespace calibrant
