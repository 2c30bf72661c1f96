// calibrant-server's command line.
#pragma once

#include <string>
#include <variant>

#include "server/app/server.h"

namespace calibrant {

struct ServerFlags {
  Server::Options server;
  std::string store = "calibrant.db";
  std::chrono::milliseconds store_timeout = Store::kDefaultTimeout;
  std::string device = "auto";
  std::string log_level = "info";
};

// Reads CALIBRANT_* variables too. Returns the flags, or the status to exit with once help or an
// error is printed.
std::variant<ServerFlags, int> ParseFlags(int argc, char** argv);

}  // namespace calibrant
