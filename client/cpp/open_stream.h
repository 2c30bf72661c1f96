// A bidirectional stream with message types of the caller's choice, such as bytes.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include <memory>

namespace calibrant {

// Does what a generated stub does, which has no such choice.
template <typename Request, typename Response>
std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> OpenStream(
    grpc::Channel& channel, const char* method, grpc::ClientContext& context) {
  return std::unique_ptr<grpc::ClientReaderWriter<Request, Response>>(
      grpc::internal::ClientReaderWriterFactory<Request, Response>::Create(
          &channel, {method, grpc::internal::RpcMethod::BIDI_STREAMING}, &context));
}

}  // namespace calibrant
