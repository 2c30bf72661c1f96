#include "common/assembler.h"

#include <utility>

namespace calibrant {

absl::Status TensorAssembler::Begin(v1::Tensor& head) {
  ASSIGN_OR_RETURN(ChunkCounter counter, ChunkCounter::Begin(head));
  RETURN_IF_ERROR(CheckHoldable("a tensor", counter.total_bytes(), max_bytes_));
  tensors_.push_back({counter.dtype(), counter.shape()});
  Open open = {tensors_.size() - 1, std::move(counter)};
  RETURN_IF_ERROR(Append(open, head.data(), head.more()));
  if (head.more()) open_.push_back(std::move(open));
  return absl::OkStatus();
}

absl::Status TensorAssembler::Add(const v1::Chunk& chunk) {
  if (complete()) return InvalidArgument("a chunk came, but no tensor before it had `more` set");
  RETURN_IF_ERROR(Append(open_.front(), chunk.data(), chunk.more()));
  if (!chunk.more()) open_.pop_front();
  return absl::OkStatus();
}

absl::Status TensorAssembler::Append(Open& open, const std::string& data, bool more) {
  RETURN_IF_ERROR(open.counter.Add(data, more).status());
  const auto bytes = std::as_bytes(std::span(data));
  std::vector<std::byte>& all = tensors_[open.index].data;
  all.insert(all.end(), bytes.begin(), bytes.end());
  return absl::OkStatus();
}

}  // namespace calibrant
