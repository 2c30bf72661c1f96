#include "client/cpp/observe_call.h"

#include <utility>

#include "client/cpp/answer_reader.h"
#include "client/cpp/open_stream.h"
#include "common/grpc.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// Batches share a message up to this size. A turn's usually all fit, but the sizes of summaries
// were only estimates when the turn was taken.
constexpr int64_t kMaxPackedBytes = 2 * kChunkBytes;

}  // namespace

ObserveCall::ObserveCall(grpc::Channel& channel, grpc::ClientContext& context,
                         int64_t max_tensor_bytes, ResendState& state, BatchLedger& ledger,
                         BlockPool& pool)
    : context_(context),
      max_tensor_bytes_(max_tensor_bytes),
      state_(state),
      ledger_(ledger),
      pool_(pool),
      stream_(OpenStream<grpc::ByteBuffer, v1::StreamResponse>(
          channel, "/calibrant.v1.Calibrant/Observe", context)) {}

bool ObserveCall::Send(const ResendQueue::Turn& turn) {
  for (const ResendQueue::EntryPtr& entry : turn.entries) {
    if (!Pack(*entry)) return false;
  }
  Append(grpc::Slice(turn.trailer.SerializeAsString()));
  return WriteMessage();
}

void ObserveCall::Close() {
  is_closed_ = true;
  stream_->WritesDone();
}

void ObserveCall::Cut() {
  is_cut_ = true;
  context_.TryCancel();
}

void ObserveCall::ReadAll() {
  AnswerReader answers(state_);
  for (v1::StreamResponse reply; stream_->Read(&reply);) {
    protocol_error_ = answers.Read(reply);
    if (!protocol_error_.ok()) {
      context_.TryCancel();
      break;
    }
    for (const std::string& name : reply.late_names()) ledger_.NoteLate(name);
    pacer_.Raise(reply.send_limit_bytes());
    Acknowledge(reply);
  }
  pacer_.Lift();
}

absl::Status ObserveCall::Finish() {
  absl::Status status = FromGrpc(stream_->Finish());
  RETURN_IF_ERROR(protocol_error_);
  if (is_cut_) return absl::OkStatus();
  if (status.ok() && !is_closed_) return Unavailable("the stream was ended early");
  return status;
}

// Adds a batch to the message. All its chunks but the last are written.
bool ObserveCall::Pack(ResendQueue::Entry& entry) {
  OutgoingBatch& batch = entry.batch;
  std::unique_lock caller_lock(entry.caller_mu);
  if (const absl::Status status = batch.AwaitSummary(); !status.ok()) {
    const std::lock_guard lock(state_.mu);
    entry.gpu_failure = Annotate(status, TensorLabel(batch.name()));
  }
  const bool is_withdrawn = entry.withdrawn;
  const bool is_too_large = max_tensor_bytes_ > 0 && batch.quantized_bytes() > max_tensor_bytes_;
  grpc::Slice head = is_withdrawn ? grpc::Slice() : is_too_large ? batch.BareHead() : batch.head();
  const int64_t chunk_count = batch.chunk_count();
  caller_lock.unlock();

  const auto head_bytes = static_cast<int64_t>(head.size());
  const bool is_full = message_bytes_ > 0 && message_bytes_ + head_bytes > kMaxPackedBytes;
  if ((ends_in_chunk_ || is_full) && !WriteMessage()) return false;
  Append(grpc::Slice(BatchPrefix(entry.sequence, head_bytes)));
  Append(std::move(head));
  if (is_withdrawn) return true;
  if (!is_too_large) return PackChunks(entry, chunk_count);

  // The server refuses it in its own words, and needs no values for that.
  if (!WriteMessage()) return false;
  Append(OutgoingBatch::EmptyLastChunk());
  ends_in_chunk_ = true;
  return true;
}

bool ObserveCall::PackChunks(ResendQueue::Entry& entry, int64_t chunk_count) {
  for (int64_t i = 0; i < chunk_count; ++i) {
    if (!WriteMessage()) return false;
    std::unique_lock caller_lock(entry.caller_mu);
    const bool is_withdrawn = entry.withdrawn;
    absl::StatusOr<grpc::Slice> chunk =
        is_withdrawn ? absl::CancelledError() : entry.batch.Chunk(i, pool_);
    caller_lock.unlock();
    if (!chunk.ok()) {
      if (!is_withdrawn) state_.Withdraw(entry, chunk.status());
      Cut();  // A stream cannot go on after an unfinished batch.
      return false;
    }
    Append(*std::move(chunk));
    ends_in_chunk_ = true;
  }
  return true;
}

void ObserveCall::Append(grpc::Slice part) {
  message_bytes_ += static_cast<int64_t>(part.size());
  message_.push_back(std::move(part));
}

bool ObserveCall::WriteMessage() {
  const grpc::ByteBuffer message(message_.data(), message_.size());
  message_.clear();
  ends_in_chunk_ = false;
  pacer_.Admit(std::exchange(message_bytes_, 0));
  return stream_->Write(message);
}

void ObserveCall::Acknowledge(const v1::StreamResponse& reply) {
  ResendState::Lock lock(state_.mu);
  if (state_.queue.Acknowledge(reply.durable_sequence(), reply.refusals())) state_.outage.End();
  const bool has_unsent = state_.queue.HasUnsent();
  // A thread that is woken under the lock may run at once, only to sleep again until it is free.
  lock.unlock();
  state_.progress.notify_all();
  if (has_unsent) state_.work.notify_one();
}

}  // namespace calibrant
