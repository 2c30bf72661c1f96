// Streams a kept batch to a client.
#pragma once

#include <grpcpp/support/server_callback.h>

#include "calibrant/v1/calibrant.pb.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

// Deletes itself. Call Send or Finish, once.
class ValueReactor final : public grpc::ServerWriteReactor<v1::ValueResponse> {
 public:
  void Send(Tensor tensor);

  void OnWriteDone(bool ok) override;
  void OnDone() override { delete this; }

 private:
  template <typename Part>
  void WriteNext(Part& part);

  Tensor tensor_;
  size_t sent_bytes_ = 0;
  v1::ValueResponse response_;
};

}  // namespace calibrant
