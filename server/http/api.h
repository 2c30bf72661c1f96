// /api/v1/, which docs/api.md describes.
#pragma once

#include "server/core/core.h"
#include "server/fleet/surveyor.h"
#include "server/http/http_server.h"

namespace calibrant {

// The first three must outlive the routes. Exports take their memory from `held_memory`.
void AddApi(Core& core, Quota& held_memory, const Surveyor& surveyor, HttpServer::Routes& routes);

}  // namespace calibrant
