#include "server/ingest/session.h"

#include <algorithm>

#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::Status Session::Handle(v1::StreamRequest request) {
  if (request.has_writer()) {
    if (started_) return InvalidArgument("only a stream's first message may name its writer");
    const std::string id = context_.rights->Own(request.writer().id());
    position_ = {id.empty() ? nullptr : context_.core.journal.OpenWriter(id),
                 request.writer().epoch()};
  }
  if (!std::exchange(started_, true)) {
    labels_ = std::make_shared<Labels>(request.labels().begin(), request.labels().end());
    RETURN_IF_ERROR(ValidateLabels(*labels_));
  }
  position_.acknowledged = std::max(position_.acknowledged, request.acknowledged_sequence());

  if (request.has_chunk()) {
    if (!batch_) return InvalidArgument("a chunk came, but no tensor before it had `more` set");
    batch_->AddChunk(std::move(*request.mutable_chunk()));
    RETURN_IF_ERROR(Advance());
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
    position_.sequence = position_.writer == nullptr ? position_.sequence + 1 : batch.sequence();
    if (options_.quantize_all) batch.mutable_quantize();
    batch_.emplace(context_, std::move(batch), labels_, start_);
    // A batch in one message is within the queues' limits.
    if (const int64_t bytes = batch_->complete() ? 0 : batch_->BytesToHold(); bytes > 0) {
      memory_ = std::make_unique<Quota::Lease>(context_.held_memory);
      memory_->Reserve(bytes, options_.wake);
    }
    RETURN_IF_ERROR(Advance());
    if (has_backlog() && blocked()) return absl::OkStatus();
  }
  if (request_.flush()) context_.core.journal.CommitNow();
  return absl::OkStatus();
}

bool Session::blocked() const {
  return (memory_ != nullptr && memory_->waiting()) ||
         (congestion_ != nullptr && !congestion_->outcome());
}

absl::Status Session::End() {
  if (!all_durable()) context_.core.journal.CommitNow();
  absl::Status status = batch_ ? Unfinished("the stream ended") : absl::OkStatus();
  batch_.reset();
  memory_.reset();
  return status;
}

absl::Status Session::Poll() {
  int64_t durable = 0;
  absl::Status status;
  while (status.ok() && !uncommitted_.empty()) {
    const std::optional<absl::Status> outcome = uncommitted_.front().commit->outcome();
    if (!outcome) break;
    status = *outcome;
    if (status.ok()) durable = uncommitted_.front().sequence;
    uncommitted_.pop_front();
  }
  if (durable > 0) replies_.emplace_back().set_durable_sequence(durable);
  if (!status.ok()) uncommitted_.clear();  // What follows a loss is no prefix.
  return status;
}

absl::Status Session::Advance() {
  if (batch_->complete()) return Submit();
  absl::Status fault = has_refused_ ? absl::OkStatus() : batch_->fault();
  if (IsServersFault(fault)) return fault;
  // A plain client need not send the rest of it in vain. A writer's refusal waits for the last
  // chunk, as the SDKs of release 041b711 expect.
  if (!fault.ok() && position_.writer == nullptr) ReplyWithRefusal(fault);
  return absl::OkStatus();
}

void Session::ReplyWithRefusal(const absl::Status& reason) {
  if (!std::exchange(has_refused_, true))
    *replies_.emplace_back().add_refusals() = ToProto(position_.sequence, reason);
}

absl::Status Session::Submit() {
  IncomingBatch batch = *std::exchange(batch_, std::nullopt);
  std::unique_ptr<Quota::Lease> memory = std::move(memory_);
  Pace pace = context_.NewPace();
  ASSIGN_OR_RETURN(Receipt receipt, batch.Submit(position_, pace));
  congestion_ = receipt.congested ? receipt.commit : nullptr;

  absl::StatusOr<BatchOutcome>& outcome = receipt.outcome;
  if (options_.on_batch) options_.on_batch(outcome.status());
  if (!outcome.ok()) {
    ReplyWithRefusal(outcome.status());
  } else if (outcome->late) {
    replies_.emplace_back().add_late_names(batch.name());
  }
  has_refused_ = false;

  highest_sequence_ = std::max(highest_sequence_, position_.sequence);
  if (uncommitted_.empty() || uncommitted_.back().commit != receipt.commit) {
    uncommitted_.push_back({receipt.commit});
    receipt.commit->OnOutcome(options_.wake);
  }
  uncommitted_.back().sequence = highest_sequence_;
  const int64_t summary_bytes = outcome.ok() ? batch.SummaryBytes() : 0;
  if (summary_bytes > 0) {
    uncommitted_.back()
        .memory.emplace_back(std::make_unique<Quota::Lease>(context_.held_memory))
        ->Resize(summary_bytes);
  }
  if (receipt.congested) context_.core.journal.CommitNow();

  if (!outcome.ok() || !outcome->reading) return absl::OkStatus();
  if (memory != nullptr) reply_memory_.push_back(std::move(memory));
  return Annotate(batch.Answer(position_.sequence, *outcome->reading, pace, replies_),
                  TensorLabel(batch.name()));
}

absl::Status Session::Unfinished(std::string_view event) const {
  return InvalidArgument("{}: {} before its last chunk, so it was not counted",
                         TensorLabel(batch_->name()), event);
}

}  // namespace calibrant
