// /api/v1/, which docs/api.md describes.
#pragma once

#include "server/fleet/surveyor.h"
#include "server/http/http_server.h"
#include "server/registry/registry.h"

namespace calibrant {

// The first two must outlive the routes.
void AddApi(Registry& registry, const Surveyor& surveyor, HttpServer::Routes& routes);

}  // namespace calibrant
