// The client's calls on a server's whole state.
#include "client/cpp/calls.h"
#include "client/cpp/client.h"

namespace calibrant {

absl::Status Client::Backup(const TensorSink& write) const {
  absl::Status written;
  const absl::Status status =
      connection_->Call(Retry::kNo, [&](Stub& stub, grpc::ClientContext& context) {
        const auto call = stub.Backup(&context, {});
        v1::BackupResponse reply;
        for (int64_t offset = 0; written.ok() && call->Read(&reply);
             offset += std::ssize(reply.data())) {
          written = write(offset, std::as_bytes(std::span(reply.data())));
        }
        if (!written.ok()) context.TryCancel();
        return call->Finish();
      });
  return written.ok() ? status : written;
}

absl::StatusOr<int64_t> Client::Load(int64_t bytes, const ReadBytes& read) const {
  const TensorSource file = {DType::kUint8, {bytes}, read};
  absl::Status was_read;
  v1::LoadResponse response;
  const absl::Status status =
      connection_->Call(Retry::kNo, [&](Stub& stub, grpc::ClientContext& context) {
        const auto call = stub.Load(&context, &response);
        v1::LoadRequest request;
        for (int64_t offset = 0; offset < bytes; offset += kChunkBytes) {
          was_read = ReadChunkData(file, offset, *request.mutable_data());
          if (!was_read.ok() || !call->Write(request)) break;
        }
        was_read.ok() ? void(call->WritesDone()) : context.TryCancel();
        return call->Finish();
      });
  RETURN_IF_ERROR(was_read);
  RETURN_IF_ERROR(status);
  return response.tensor_count();
}

}  // namespace calibrant
