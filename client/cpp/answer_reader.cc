#include "client/cpp/answer_reader.h"

#include <utility>

#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::Status AnswerReader::Read(v1::StreamResponse& reply) {
  if (const v1::Chunk& chunk = reply.chunk(); reply.has_chunk()) {
    if (!answer_) return DataLoss("the server sent a chunk of no tensor");
    RETURN_IF_ERROR(answer_->values_open ? AddValues(*answer_, chunk.data(), chunk.more())
                                         : answer_->extras.Add(chunk));
  } else if (reply.has_quantized()) {
    RETURN_IF_ERROR(Begin(*reply.mutable_quantized()));
  }
  if (answer_ && !answer_->values_open && answer_->extras.complete()) {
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
  answer.has_outliers = quantized.has_outliers();
  answer.has_codes = quantized.has_codes();
  if (answer.has_outliers) {
    RETURN_IF_ERROR(answer.extras.Begin(*quantized.mutable_outliers()->mutable_indices()));
    RETURN_IF_ERROR(answer.extras.Begin(*quantized.mutable_outliers()->mutable_values()));
  }
  if (answer.has_codes) {
    v1::Codes& codes = *quantized.mutable_codes();
    if (codes.has_global_scale()) answer.global_scale = codes.global_scale();
    RETURN_IF_ERROR(answer.extras.Begin(*codes.mutable_elements()));
    RETURN_IF_ERROR(answer.extras.Begin(*codes.mutable_scales()));
    if (codes.has_zero_points()) RETURN_IF_ERROR(answer.extras.Begin(*codes.mutable_zero_points()));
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
  std::span<Tensor> extras = answer.extras.tensors();
  if (answer.has_outliers) {
    entry.result->outliers = {std::move(extras[0]), std::move(extras[1]), answer.values.shape()};
    extras = extras.subspan(2);
  }
  if (!answer.has_codes) return;
  entry.result->codes = {std::move(extras[0]), std::move(extras[1]), {}, answer.global_scale};
  if (extras.size() > 2) entry.result->codes->zero_points = std::move(extras[2]);
}

}  // namespace calibrant
