// The dashboard's files, which are built into the program.
#pragma once

#include <span>
#include <string_view>

#include "server/http/http_server.h"

namespace calibrant {

struct StaticFile {
  std::string_view name;
  std::string_view contents;
};

// Defined by the file that cmake/Embed.cmake writes.
std::span<const StaticFile> StaticFiles();

void AddDashboard(HttpServer::Routes& routes);

}  // namespace calibrant
