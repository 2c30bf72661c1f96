#include "client/cpp/stream_loop.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "common/grpc.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// How long an idle stream gets to end with OK, before it is cancelled.
constexpr std::chrono::seconds kGoodbyeTime(1);

// A stream ends after this, so that the next batch cannot go out under a writer
// that has expired meanwhile.
constexpr std::chrono::hours kIdleTime(1);

// Spare blocks are freed when the sending thread has had no work for this long.
constexpr std::chrono::seconds kTrimTime(10);

}  // namespace

std::string RandomId() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

class StreamLoop::CancellableContext : public grpc::ClientContext {
 public:
  explicit CancellableContext(StreamLoop& loop) : loop_(loop) {
    loop_.replicas_.Sign(*this);
    const Lock lock(loop_.state_.mu);
    loop_.context_ = this;
    if (!loop_.state_.stopped.ok()) TryCancel();
  }

  ~CancellableContext() {
    const Lock lock(loop_.state_.mu);
    loop_.context_ = nullptr;
    loop_.state_.progress.notify_all();
  }

 private:
  StreamLoop& loop_;
};

StreamLoop::StreamLoop(Replicas& replicas, const Labels& labels, ResendState& state,
                       BatchLedger& ledger, BlockPool& pool)
    : replicas_(replicas), labels_(labels), state_(state), ledger_(ledger), pool_(pool) {
  writer_.set_id(RandomId());
  thread_ = std::thread(&StreamLoop::Run, this);
}

StreamLoop::~StreamLoop() {
  Stop(absl::CancelledError());
  thread_.join();
}

void StreamLoop::Send(Lock& lock, const ResendQueue::Entry& entry) {
  const bool is_idle = call_ != nullptr && !is_sending_ && !MustMove() &&
                       state_.queue.sent_sequence() == entry.sequence - 1;
  // If the stream is broken, the reading thread learns of that too.
  if (is_idle && entry.wants_answer && entry.batch.chunk_count() == 0) SendTurn(lock);
  if (state_.queue.HasUnsent() || IsEnding()) state_.work.notify_one();
}

void StreamLoop::Stop(const absl::Status& reason) {
  Lock lock(state_.mu);
  state_.stopped.Update(reason);
  state_.progress.notify_all();
  state_.work.notify_all();
  if (state_.queue.entries().empty())
    state_.progress.wait_for(lock, kGoodbyeTime, [&] { return context_ == nullptr; });
  if (context_ != nullptr) context_->TryCancel();
}

void StreamLoop::Run() {
  const auto is_stopped = [&] { return !state_.stopped.ok(); };
  const auto has_batches = [&] { return !state_.queue.entries().empty(); };
  Lock lock(state_.mu);
  while (true) {
    state_.work.wait(lock, [&] { return has_batches() || is_stopped(); });
    if (is_stopped()) return;
    replica_ = &replicas_.current();
    lock.unlock();
    const absl::Status status = Stream();
    if (!status.ok() && RemedyFor(status) == Remedy::kNone) return Stop(status);
    const OutageTimer::Failure failure =
        status.ok() ? OutageTimer::Failure() : replicas_.MoveOn(*replica_, status);
    pool_.Trim();
    lock.lock();
    if (status.ok() || !has_batches()) continue;
    const std::chrono::milliseconds pause = state_.outage.Note(failure);
    state_.progress.notify_all();
    state_.work.wait_for(lock, pause, is_stopped);
  }
}

// Calls ResumeWriter, as often as it takes to have all the refusals.
absl::StatusOr<v1::ResumeWriterResponse> StreamLoop::AskPosition() {
  v1::ResumeWriterResponse all;
  for (bool more = true; more;) {
    CancellableContext context(*this);
    v1::ResumeWriterRequest request;
    *request.mutable_writer() = writer_;
    Lock lock(state_.mu);
    request.set_acknowledged_sequence(all.refusals().empty() ? state_.queue.durable_sequence()
                                                             : all.refusals().rbegin()->sequence());
    lock.unlock();
    v1::ResumeWriterResponse response;
    const absl::Status status = FromGrpc(replica_->stub.ResumeWriter(&context, request, &response));
    lock.lock();
    if (absl::IsNotFound(status)) {
      if (state_.queue.HasBatchInDoubt())
        return DataLoss("cannot tell which batches were counted: {}", MessageOf(status));
      // The server has forgotten the writer, and a new one will do as well.
      writer_.set_id(RandomId());
      writer_.set_epoch(0);
      state_.queue.Renumber();
      continue;
    }
    RETURN_IF_ERROR(status);
    writer_.set_epoch(response.epoch());
    more = response.more();
    all.MergeFrom(response);
  }
  return all;
}

absl::Status StreamLoop::Resume(const v1::ResumeWriterResponse& position) {
  const Lock lock(state_.mu);
  ResendQueue& queue = state_.queue;
  if (position.durable_sequence() < queue.durable_sequence())
    return DataLoss("the server has lost batches that it had stored; was its store replaced?");
  if (queue.Acknowledge(position.durable_sequence(), position.refusals())) state_.outage.End();
  queue.Rewind();
  state_.takes_summaries = position.takes_summaries();
  state_.progress.notify_all();
  is_broken_ = false;

  const auto is_summary = [](const auto& entry) { return entry->batch.is_summary(); };
  if (!position.takes_summaries() && std::ranges::any_of(queue.entries(), is_summary))
    return Unavailable("it is an older release, and cannot take the summaries that are queued");
  return absl::OkStatus();
}

absl::Status StreamLoop::Stream() {
  ASSIGN_OR_RETURN(const v1::ResumeWriterResponse position, AskPosition());
  RETURN_IF_ERROR(Resume(position));
  CancellableContext context(*this);
  ObserveCall call(*replica_->channel, context, position.max_tensor_bytes(), state_, ledger_,
                   pool_);
  std::thread reader([&] {
    call.ReadAll();
    const Lock lock(state_.mu);
    is_broken_ = true;
    state_.work.notify_one();
  });
  SendAll(call);
  reader.join();
  return call.Finish();
}

void StreamLoop::SendAll(ObserveCall& call) {
  ResendQueue::Turn first;
  *first.trailer.mutable_writer() = writer_;
  first.trailer.set_paced(true);
  first.trailer.mutable_labels()->insert(labels_.begin(), labels_.end());
  if (!call.Send(first)) return;

  Lock lock(state_.mu);
  call_ = &call;
  const auto is_due = [&] { return !is_sending_ && (state_.queue.HasUnsent() || IsEnding()); };
  bool is_open = true;
  bool is_moving = false;
  for (std::chrono::seconds idle(0); is_open && idle < kIdleTime;) {
    const int64_t sent_before = state_.queue.sent_sequence();
    if (state_.work.wait_for(lock, kTrimTime, is_due)) {
      is_moving = MustMove();
      if (IsEnding() || is_moving) break;
      is_open = SendTurn(lock);
    } else {
      pool_.Trim();
    }
    const bool has_sent = is_sending_ || state_.queue.sent_sequence() != sent_before;
    idle = has_sent ? std::chrono::seconds(0) : idle + kTrimTime;
  }
  call_ = nullptr;
  if (!is_open || is_broken_) return;
  lock.unlock();
  is_moving ? call.Cut() : call.Close();
}

// Sends what is next, without the lock meanwhile. Returns whether the stream is still open.
bool StreamLoop::SendTurn(Lock& lock) {
  const ResendQueue::Turn turn = state_.queue.TakeTurn();
  ObserveCall& call = *call_;
  is_sending_ = true;
  lock.unlock();
  const bool is_open = call.Send(turn);
  lock.lock();
  is_sending_ = false;
  return is_open;
}

}  // namespace calibrant
