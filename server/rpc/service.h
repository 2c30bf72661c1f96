// calibrant.v1.Calibrant, on gRPC's callback API.
#pragma once

#include <chrono>
#include <memory>

#include "server/access/tokens.h"
#include "server/ingest/request_context.h"
#include "server/metrics/metrics.h"

namespace grpc {
class Service;
}

namespace calibrant {

// Must outlive the gRPC server that it is registered with.
class Service {
 public:
  struct Options {
    int ingest_threads;
    int64_t max_streams;
    int64_t queue_bytes;  // For all streams together.
    std::chrono::milliseconds stall_timeout;
  };

  Service(const RequestContext& context, const Tokens& tokens, Metrics& metrics,
          const Options& options);
  ~Service();

  grpc::Service* grpc_service();

  // Has every stream, present and future, finish once its batches are durable.
  void Drain();

 private:
  class Methods;
  std::unique_ptr<Methods> methods_;
};

}  // namespace calibrant
