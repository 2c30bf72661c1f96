#include "server/ingest/session.h"

#include <algorithm>

#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::Status Session::Handle(v1::StreamRequest request) {
  if (request.has_writer()) {
    if (started_) return InvalidArgument("only a stream's first message may name its writer");
    position_ = {context_.rights->Own(request.writer().id()), request.writer().epoch()};
  }
  if (!std::exchange(started_, true)) {
    labels_ = std::make_shared<Labels>(request.labels().begin(), request.labels().end());
    RETURN_IF_ERROR(ValidateLabels(*labels_));
  }
  position_.acknowledged = std::max(position_.acknowledged, request.acknowledged_sequence());

  if (request.has_chunk()) {
    if (!batch_) return InvalidArgument("a chunk came, but no tensor before it had `more` set");
    batch_->AddChunk(std::move(*request.mutable_chunk()));
    RETURN_IF_ERROR(SubmitIfComplete());
  }
  request_ = std::move(request);
  next_batch_ = 0;
  return Continue();
}

absl::Status Session::Continue() {
  for (size_t counted = 0, reply_bytes = 0; has_backlog();) {
    for (; counted < replies_.size(); ++counted) reply_bytes += replies_[counted].ByteSizeLong();
    if (reply_bytes >= kChunkBytes) return absl::OkStatus();
    v1::Batch& batch = *request_.mutable_batches(next_batch_++);
    if (batch_) return Unfinished("another batch began");
    position_.sequence = position_.writer_id.empty() ? position_.sequence + 1 : batch.sequence();
    if (options_.quantize_all) batch.mutable_quantize();
    batch_.emplace(context_, std::move(batch), labels_, start_);
    // A batch in one message is within the queues' limits.
    if (const int64_t bytes = batch_->complete() ? 0 : batch_->BytesToHold(); bytes > 0) {
      memory_ = std::make_unique<Quota::Lease>(context_.held_memory);
      memory_->Reserve(bytes, options_.wake);
    }
    RETURN_IF_ERROR(SubmitIfComplete());
  }
  if (request_.flush()) context_.registry.Hurry();
  return absl::OkStatus();
}

bool Session::blocked() const {
  return (memory_ != nullptr && memory_->waiting()) ||
         (congestion_ != nullptr && !congestion_->outcome());
}

absl::Status Session::End() {
  if (!all_durable()) context_.registry.Hurry();
  absl::Status status = batch_ ? Unfinished("the stream ended") : absl::OkStatus();
  batch_.reset();
  memory_.reset();
  return status;
}

absl::Status Session::Poll() {
  int64_t durable = 0;
  absl::Status status;
  while (status.ok() && !uncommitted_.empty()) {
    const std::optional<absl::Status> outcome = uncommitted_.front().ticket->outcome();
    if (!outcome) break;
    status = *outcome;
    if (status.ok()) durable = uncommitted_.front().sequence;
    uncommitted_.pop_front();
  }
  if (durable > 0) replies_.emplace_back().set_durable_sequence(durable);
  if (!status.ok()) uncommitted_.clear();  // What follows a loss is no prefix.
  return status;
}

absl::Status Session::SubmitIfComplete() {
  if (!batch_->complete()) return absl::OkStatus();
  IncomingBatch batch = *std::exchange(batch_, std::nullopt);
  std::unique_ptr<Quota::Lease> memory = std::move(memory_);
  ASSIGN_OR_RETURN(const Registry::Receipt receipt, batch.Submit(position_));
  congestion_ = receipt.congested ? receipt.ticket : nullptr;
  if (receipt.congested) context_.registry.Hurry();

  const absl::StatusOr<Effect>& effect = receipt.effect;
  if (options_.on_batch) options_.on_batch(effect.status());
  if (!effect.ok()) {
    *replies_.emplace_back().add_refusals() = ToProto(position_.sequence, effect.status());
  } else if (effect->late) {
    replies_.emplace_back().add_late_names(batch.name());
  }

  highest_sequence_ = std::max(highest_sequence_, position_.sequence);
  if (uncommitted_.empty() || uncommitted_.back().ticket != receipt.ticket) {
    uncommitted_.push_back({receipt.ticket});
    receipt.ticket->OnOutcome(options_.wake);
  }
  uncommitted_.back().sequence = highest_sequence_;

  if (!effect.ok() || !effect->reading) return absl::OkStatus();
  if (memory != nullptr) reply_memory_.push_back(std::move(memory));
  return Annotate(batch.Answer(position_.sequence, *effect->reading, replies_),
                  TensorLabel(batch.name()));
}

absl::Status Session::Unfinished(std::string_view event) const {
  return InvalidArgument("{}: {} before its last chunk, so it was not counted",
                         TensorLabel(batch_->name()), event);
}

}  // namespace calibrant
