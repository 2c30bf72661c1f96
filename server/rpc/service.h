// calibrant.v1.Calibrant, on gRPC's callback API.
#pragma once

#include <memory>

#include "server/ingest/incoming_batch.h"
#include "server/metrics/metrics.h"

namespace grpc {
class Service;
}

namespace calibrant {

// Must outlive the gRPC server that it is registered with. Calls that it has no
// code for answer UNIMPLEMENTED.
class Service {
 public:
  Service(const IngestContext& context, Metrics& metrics, int ingest_threads);
  ~Service();

  grpc::Service* grpc_service();

  // Has every stream, present and future, finish once its batches are durable.
  void Drain();

 private:
  class Methods;
  std::unique_ptr<Methods> methods_;
};

}  // namespace calibrant
