// What a streaming call holds while it is open.
#pragma once

#include <memory>

#include "server/ingest/request_context.h"
#include "server/limits/quota.h"
#include "server/limits/stall_watch.h"
#include "server/metrics/metrics.h"
#include "server/rpc/worker_pool.h"

namespace calibrant {

// Made once the caller is known. Must be destroyed by the end of the reactor's OnDone.
struct OpenCall {
  RequestContext context;
  WorkerPool& workers;
  Metrics& metrics;
  Metrics::Method& method;
  std::unique_ptr<Quota::Lease> slot;        // Of --max-streams.
  std::unique_ptr<StallWatch::Timer> stall;  // Cancels the call.
};

}  // namespace calibrant
