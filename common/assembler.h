// Whole tensors, out of and into a stream's messages.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <vector>

#include "common/chunks.h"
#include "common/tensor_source.h"
#include "kernels/base/status.h"

namespace calibrant {

// Fills `head`, a field of the first message. A tensor that is too large to
// share that message goes into further ones, as chunks.
template <typename Message>
absl::Status PutTensor(const TensorView& view, v1::Tensor& head, std::deque<Message>& messages) {
  RETURN_IF_ERROR(ValidateShape(view.shape));
  const TensorSource source = TensorSource::Of(view);
  head = TensorHead(view.dtype, view.shape);
  if (source.bytes() <= kChunkBytes / 4) return ReadChunkData(source, 0, *head.mutable_data());
  head.set_more(true);
  for (int64_t offset = 0; offset < source.bytes(); offset += kChunkBytes) {
    v1::Chunk& chunk = *messages.emplace_back().mutable_chunk();
    chunk.set_more(offset + kChunkBytes < source.bytes());
    RETURN_IF_ERROR(ReadChunkData(source, offset, *chunk.mutable_data()));
  }
  return absl::OkStatus();
}

// Takes the heads of a first message in order, and then the chunks.
class TensorAssembler {
 public:
  // `max_bytes` is for each tensor.
  explicit TensorAssembler(int64_t max_bytes = std::numeric_limits<int64_t>::max())
      : max_bytes_(max_bytes) {}

  absl::Status Begin(v1::Tensor& head);
  absl::Status Add(const v1::Chunk& chunk);
  bool complete() const { return open_.empty(); }

  std::vector<Tensor>& tensors() { return tensors_; }

 private:
  struct Open {
    size_t index;
    ChunkCounter counter;
  };

  absl::Status Append(Open& open, const std::string& data, bool more);

  int64_t max_bytes_;
  std::vector<Tensor> tensors_;
  std::deque<Open> open_;
};

}  // namespace calibrant
