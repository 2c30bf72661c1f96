#include "server/rpc/value_reactor.h"

#include <algorithm>
#include <utility>

#include "common/chunks.h"

namespace calibrant {

template <typename Part>
void ValueReactor::WriteNext(Part& part) {
  const size_t size = std::min<size_t>(kChunkBytes, tensor_.data.size() - sent_bytes_);
  part.set_data(tensor_.data.data() + sent_bytes_, size);
  sent_bytes_ += size;
  part.set_more(sent_bytes_ < tensor_.data.size());
  StartWrite(&response_);
}

void ValueReactor::Send(Tensor tensor) {
  tensor_ = std::move(tensor);
  WriteNext(*response_.mutable_tensor() = TensorHead(tensor_.dtype, tensor_.shape));
}

void ValueReactor::OnWriteDone(bool ok) {
  if (!ok) return Finish(grpc::Status::CANCELLED);
  if (sent_bytes_ == tensor_.data.size()) return Finish(grpc::Status::OK);
  response_.clear_tensor();
  WriteNext(*response_.mutable_chunk());
}

}  // namespace calibrant
