#include "client/cpp/answer_reader.h"

#include <utility>

#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::Status AnswerReader::Read(v1::StreamResponse& reply) {
  if (const v1::Chunk& chunk = reply.chunk(); reply.has_chunk()) {
    if (!answer_) return DataLoss("the server sent a chunk of no tensor");
    RETURN_IF_ERROR(answer_->values_open ? AddValues(*answer_, chunk.data(), chunk.more())
                                         : answer_->outliers.Add(chunk));
  } else if (reply.has_quantized()) {
    RETURN_IF_ERROR(Begin(*reply.mutable_quantized()));
  }
  if (answer_ && !answer_->values_open && answer_->outliers.complete()) {
    Deliver(*answer_);
    answer_.reset();
  }
  return absl::OkStatus();
}

absl::Status AnswerReader::Begin(v1::Quantized& quantized) {
  ASSIGN_OR_RETURN(ChunkCounter counter, ChunkCounter::Begin(*quantized.mutable_values()));
  Answer& answer = answer_.emplace(
      Answer{nullptr, FromProto(quantized.stats()), std::move(counter), true, TensorAssembler()});
  {
    const std::lock_guard lock(state_.mu);
    answer.entry = state_.queue.Find(quantized.sequence());
  }
  if (quantized.has_outliers()) {
    RETURN_IF_ERROR(answer.outliers.Begin(*quantized.mutable_outliers()->mutable_indices()));
    RETURN_IF_ERROR(answer.outliers.Begin(*quantized.mutable_outliers()->mutable_values()));
  }
  return AddValues(answer, quantized.values().data(), quantized.values().more());
}

absl::Status AnswerReader::AddValues(Answer& answer, const std::string& data, bool more) {
  ASSIGN_OR_RETURN(const int64_t offset, answer.values.Add(data, more));
  answer.values_open = more;
  if (answer.entry == nullptr) return absl::OkStatus();
  ResendQueue::Entry& entry = *answer.entry;
  const std::lock_guard caller_lock(entry.caller_mu);
  if (!entry.output || entry.withdrawn || !answer.stats.ok()) return absl::OkStatus();
  const absl::Status written = entry.output(offset, std::as_bytes(std::span(data)));
  if (!written.ok()) answer.stats = written;
  return absl::OkStatus();
}

void AnswerReader::Deliver(Answer& answer) {
  if (answer.entry == nullptr) return;
  ResendQueue::Entry& entry = *answer.entry;
  const std::lock_guard caller_lock(entry.caller_mu);
  // A resent batch is answered again, to nobody.
  if (!std::exchange(entry.output, nullptr) || entry.withdrawn) return;
  const std::lock_guard lock(state_.mu);
  entry.wants_answer = false;
  if (!answer.stats.ok()) {
    entry.result = answer.stats.status();
    return;
  }
  entry.result->stats = *std::move(answer.stats);
  if (std::vector<Tensor>& sparse = answer.outliers.tensors(); !sparse.empty()) {
    entry.result->outliers = {std::move(sparse[0]), std::move(sparse[1]), answer.values.shape()};
  }
}

}  // namespace calibrant
