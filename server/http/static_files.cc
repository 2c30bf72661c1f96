#include "server/http/static_files.h"

#include <string>

#include "server/http/choices.h"

namespace calibrant {
namespace {

std::string ContentTypeOf(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

}  // namespace

void AddDashboard(HttpServer::Routes& routes) {
  routes.pages["/static/choices.js"] = [](const HttpRequest& /*request*/) {
    return HttpResponse{200, ChoicesModule(), ContentTypeOf("choices.js")};
  };
  for (const StaticFile& file : StaticFiles()) {
    const auto serve = [&file](const HttpRequest& /*request*/) {
      return HttpResponse{200, std::string(file.contents), ContentTypeOf(file.name)};
    };
    if (file.name != "index.html") {
      routes.pages["/static/" + std::string(file.name)] = serve;
      continue;
    }
    for (const char* path : {"/", "/scope", "/tensor", "/incident"}) routes.pages[path] = serve;
  }
}

}  // namespace calibrant
