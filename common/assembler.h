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

// Puts the bytes of `source` into `head`, which has `data` and `more` and is a part of one of
// `messages`. If they do not fit beside that message's `other_bytes`, they go into further
// messages.
template <typename Head, typename Message>
absl::Status PutData(const TensorSource& source, int64_t other_bytes, Head& head,
                     std::deque<Message>& messages) {
  const ChunkCutter cutter(source.bytes(), other_bytes);
  if (cutter.chunk_count() == 0) return ReadChunkData(source, 0, *head.mutable_data());
  head.set_more(true);
  for (int64_t i = 0; i < cutter.chunk_count(); ++i) {
    const ChunkCutter::Part part = cutter.chunk(i);
    v1::Chunk& chunk = *messages.emplace_back().mutable_chunk();
    chunk.set_more(part.more);
    RETURN_IF_ERROR(ReadChunkData(source, part.offset, *chunk.mutable_data()));
  }
  return absl::OkStatus();
}

// Fills `head`, a field of the first message, and adds the tensor's chunks if it has any.
template <typename Message>
absl::Status PutTensor(const TensorView& view, v1::Tensor& head, std::deque<Message>& messages) {
  RETURN_IF_ERROR(ValidateShape(view.shape));
  head = TensorHead(view.dtype, view.shape);
  const auto other_bytes = static_cast<int64_t>(messages.front().ByteSizeLong());
  return PutData(TensorSource::Of(view), other_bytes, head, messages);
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
