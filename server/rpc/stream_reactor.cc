#include "server/rpc/stream_reactor.h"

#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <utility>

#include "common/grpc.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// Enough to receive some chunks while another is summarized, and the least that makes progress.
constexpr int64_t kMaxWindowBytes = 8 << 20;
constexpr int64_t kMinWindowBytes = 64 << 10;

// What a message costs beside its bytes, so that empty ones fill a queue too.
constexpr int64_t kMessageOverheadBytes = 256;

int64_t CostOf(const grpc::ByteBuffer& message) {
  return static_cast<int64_t>(message.Length()) + kMessageOverheadBytes;
}

int64_t CostOf(const v1::StreamResponse& message) {
  return static_cast<int64_t>(message.ByteSizeLong()) + kMessageOverheadBytes;
}

}  // namespace

void StreamReactor::Start(bool quantize_all, std::function<void()> on_done) {
  self_ = shared_from_this();
  on_done_ = std::move(on_done);
  const auto wake = [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (self == nullptr) return;
    self->call_.workers.Post([self] {
      const std::lock_guard lock(self->mu_);
      self->ScheduleStep();
    });
  };
  session_.emplace(call_.context,
                   Session::Options{quantize_all, wake, [this](const absl::Status& verdict) {
                                      call_.metrics.CountBatch(call_.method, verdict);
                                    }});
  const std::lock_guard lock(mu_);
  Pump();
}

void StreamReactor::Drain() {
  const std::lock_guard lock(mu_);
  if (!input_ended_) EndInput(Unavailable("the server is shutting down"));
}

void StreamReactor::OnReadDone(bool ok) {
  const std::lock_guard lock(mu_);
  reading_ = false;
  if (!writing_) call_.stall->Stop();
  if (input_ended_) return;
  if (!ok) return EndInput(absl::OkStatus());
  call_.metrics.received_bytes().Increment(static_cast<double>(read_buffer_.Length()));
  call_.metrics.queued_bytes().Increment(static_cast<double>(CostOf(read_buffer_)));
  inbox_bytes_ += CostOf(read_buffer_);
  inbox_.emplace_back().Swap(&read_buffer_);
  ScheduleStep();
  Pump();
}

void StreamReactor::OnWriteDone(bool ok) {
  if (!ok) OnCancel();
  const std::lock_guard lock(mu_);
  writing_ = false;
  call_.stall->Stop();
  Pump();
  if (HasInput()) ScheduleStep();
}

void StreamReactor::OnCancel() {
  const std::lock_guard lock(mu_);
  broken_ = true;
  DropInbox();
  EndInput(absl::CancelledError("the client has gone"));
}

void StreamReactor::OnDone() {
  call_.stall.reset();  // Before gRPC destroys the context that it would cancel.
  call_.slot.reset();
  on_done_();
  self_.reset();
}

void StreamReactor::Step() {
  std::unique_lock lock(mu_);
  step_again_ = false;
  std::optional<grpc::ByteBuffer> message;
  const bool resume = HasInput() && backlog_;
  if (HasInput() && !backlog_) {
    message.emplace().Swap(&inbox_.front());
    inbox_.pop_front();
    holding_ = false;  // The step's time is not the client's.
    inbox_bytes_ -= CostOf(*message);
    call_.metrics.queued_bytes().Decrement(static_cast<double>(CostOf(*message)));
    Pump();
  }
  const bool last = input_ended_ && !message && inbox_.empty() && !backlog_;
  lock.unlock();

  absl::Status status;
  if (message) status = Handle(*message);
  if (resume) status = session_->Continue();
  if (last) status.Update(session_->End());
  status.Update(session_->Poll());
  std::vector<v1::StreamResponse> replies = session_->TakeReplies();
  pacer_.Grant(WindowBytes(), replies);

  lock.lock();
  for (v1::StreamResponse& reply : replies) {
    outbox_bytes_ += CostOf(reply);
    outbox_.push_back(std::move(reply));
  }
  std::ranges::move(session_->TakeReplyMemory(), std::back_inserter(outbox_memory_));
  blocked_ = session_->blocked();
  holding_ = session_->holds_memory();
  if (message || resume) {
    backlog_ = session_->has_backlog() && !broken_;
    step_again_ = step_again_ || input_ended_;
  }
  if (!status.ok()) {
    DropInbox();
    EndInput(status);
  }
  settled_ = last && session_->all_durable();
  Pump();
  // Going to the back of the pool's queue gives other streams their turn.
  stepping_ = false;
  if (step_again_ || HasInput()) ScheduleStep();
}

absl::Status StreamReactor::Handle(grpc::ByteBuffer& message) {
  const Metrics::Timer timer(call_.method);
  pacer_.Consume(static_cast<int64_t>(message.Length()));
  v1::StreamRequest request;
  if (!grpc::SerializationTraits<v1::StreamRequest>::Deserialize(&message, &request).ok()) {
    return InvalidArgument("a message is not a StreamRequest, or has text that is not UTF-8");
  }
  if (request.paced()) pacer_.Enable();
  return session_->Handle(std::move(request));
}

void StreamReactor::ScheduleStep() {
  step_again_ = true;
  if (finished_ || std::exchange(stepping_, true)) return;
  call_.workers.Post([self = shared_from_this()] { self->Step(); });
}

void StreamReactor::EndInput(const absl::Status& status) {
  input_ended_ = true;
  status_.Update(status);
  ScheduleStep();
}

void StreamReactor::DropInbox() {
  call_.metrics.queued_bytes().Decrement(static_cast<double>(std::exchange(inbox_bytes_, 0)));
  inbox_.clear();
  backlog_ = false;
}

bool StreamReactor::HasInput() const {
  return (backlog_ || !inbox_.empty()) && !blocked_ && outbox_bytes_ < WindowBytes() / 2;
}

int64_t StreamReactor::WindowBytes() const {
  return std::clamp(queue_share_() / 2, kMinWindowBytes, kMaxWindowBytes);
}

// Starts whichever of a read, a write and the finish is due.
void StreamReactor::Pump() {
  if (finished_) return;
  if (!reading_ && !input_ended_ && inbox_bytes_ < WindowBytes() / 2) {
    reading_ = true;
    StartRead(&read_buffer_);
  }
  if (writing_) return;
  if (outbox_.empty() || broken_) outbox_memory_.clear();
  if (!outbox_.empty() && !broken_) {
    bool owned = false;
    write_buffer_.Clear();
    grpc::SerializationTraits<v1::StreamResponse>::Serialize(outbox_.front(), &write_buffer_,
                                                             &owned);
    call_.metrics.sent_bytes().Increment(static_cast<double>(write_buffer_.Length()));
    outbox_bytes_ -= CostOf(outbox_.front());
    outbox_.pop_front();
    writing_ = true;
    call_.stall->Start();
    StartWrite(&write_buffer_);
  } else if (settled_) {
    finished_ = true;
    call_.metrics.CountError(call_.method, status_);
    Finish(ToGrpc(status_));
  } else if (holding_ && !blocked_ && inbox_.empty()) {
    call_.stall->Start();
  } else {
    call_.stall->Stop();
  }
}

}  // namespace calibrant
