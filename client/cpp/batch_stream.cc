#include "client/cpp/batch_stream.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

absl::Status Closed() { return absl::CancelledError("the client is closed"); }

}  // namespace

BatchStream::BatchStream(Replicas& replicas, const ClientOptions& options, BatchLedger& ledger,
                         std::function<void(const std::string&)> on_refusal)
    : options_(options),
      ledger_(ledger),
      state_{ResendQueue(options.resend_buffer_bytes,
                         [&ledger, tell = std::move(on_refusal)](const ResendQueue::Entry& entry) {
                           tell(entry.batch.name());
                           if (!entry.wants_answer && !entry.withdrawn)
                             ledger.NoteRefusal(entry.refusal);
                         }),
             OutageTimer(replicas.addresses())},
      loop_(replicas, options.labels, state_, ledger, pool_) {}

absl::Status BatchStream::Observe(OutgoingBatch batch) {
  const auto entry = std::make_shared<ResendQueue::Entry>(std::move(batch));
  Lock lock(state_.mu);
  if (options_.on_full == OnFull::kBlock || state_.queue.HasRoom(entry->batch.bytes()))
    return Submit(lock, entry).status();
  RETURN_IF_ERROR(CheckOpen());
  state_.RequestFlush();
  const std::string cause = WhyNoRoom(entry->batch);
  lock.unlock();
  ledger_.NoteDropped(1, cause);
  return absl::OkStatus();
}

absl::StatusOr<Quantized> BatchStream::Quantize(OutgoingBatch batch, TensorSink output) {
  if (!output) return InvalidArgument("the TensorSink for its quantized values is empty");
  const auto entry = std::make_shared<ResendQueue::Entry>(std::move(batch));
  entry->wants_answer = true;
  entry->output = std::move(output);
  Lock lock(state_.mu);
  return Submit(lock, entry);
}

absl::Status BatchStream::Drain() {
  Lock lock(state_.mu);
  return Drain(lock);
}

absl::Status BatchStream::DrainName(const std::string& name, std::chrono::milliseconds patience) {
  Lock lock(state_.mu);
  RETURN_IF_ERROR(state_.outage.Cause());
  const std::deque<EntryPtr>& entries = state_.queue.entries();
  const auto newest = std::find_if(entries.rbegin(), entries.rend(), [&](const EntryPtr& entry) {
    return KeyOf(entry->batch.name()) == KeyOf(name);
  });
  const EntryPtr last = newest == entries.rend() ? nullptr : *newest;
  const auto is_drained = [&] { return last == nullptr || !state_.queue.Holds(last); };
  if (last != nullptr) state_.RequestFlush();
  state_.progress.wait_for(lock, patience, [&] {
    return is_drained() || state_.outage.is_active() || !state_.stopped.ok();
  });
  RETURN_IF_ERROR(state_.outage.Cause());
  return is_drained() ? state_.stopped : Unavailable("an earlier batch is not durable yet");
}

BatchStream::Progress BatchStream::progress() {
  const Lock lock(state_.mu);
  return {state_.queue.settled_count(), state_.takes_summaries};
}

absl::Status BatchStream::Flush() {
  RETURN_IF_ERROR(Drain());
  return ledger_.TakeRefusals();
}

absl::Status BatchStream::Close() {
  Lock lock(state_.mu);
  is_closing_ = true;
  const absl::Status drained = Drain(lock);
  const absl::Status stopped = state_.stopped;
  const int64_t left_count =
      drained.ok() ? 0 : std::ranges::count_if(state_.queue.entries(), [](const EntryPtr& entry) {
        return !entry->withdrawn;
      });
  lock.unlock();
  loop_.Stop(Closed());
  if (!drained.ok()) RETURN_IF_ERROR(stopped);
  if (options_.on_full == OnFull::kDrop) {
    ledger_.NoteDropped(left_count, MessageOf(drained));
  } else if (left_count > 0) {
    return {drained.code(),
            fmt::format("{}; {} batch{} may not have been counted", MessageOf(drained), left_count,
                        left_count > 1 ? "es" : "")};
  }
  return ledger_.TakeRefusals();
}

// Queues the entry, and waits for as long as its caller's memory or its answer is needed.
absl::StatusOr<Quantized> BatchStream::Submit(Lock& lock, const EntryPtr& entry) {
  const bool asks = entry->wants_answer;
  const bool is_copied = entry->batch.bytes() <= options_.resend_buffer_bytes;
  if (is_copied) RETURN_IF_ERROR(CopyIntoBuffer(lock, *entry));
  RETURN_IF_ERROR(CheckOpen());
  state_.queue.Push(entry);
  loop_.Send(lock, *entry);
  if (is_copied && !asks) return Quantized();

  if (!is_copied) state_.RequestFlush();
  const absl::Status status = Await(lock, [&] {
    return entry->withdrawn || !state_.queue.Holds(entry) || (is_copied && !entry->wants_answer);
  });
  if (status.ok()) return std::move(entry->result);
  lock.unlock();
  state_.Withdraw(*entry, status);
  return absl::Status(status.code(), fmt::format("{}; the batch may or may not have been counted",
                                                 MessageOf(status)));
}

// Waits for room, and copies without the lock.
absl::Status BatchStream::CopyIntoBuffer(Lock& lock, ResendQueue::Entry& entry) {
  const int64_t bytes = entry.buffered_bytes = entry.batch.bytes();
  if (!state_.queue.HasRoom(bytes)) {
    state_.RequestFlush();
    RETURN_IF_ERROR(Await(lock, [&] { return state_.queue.HasRoom(bytes); }));
  }
  state_.queue.Reserve(bytes);
  lock.unlock();
  absl::Status status = entry.batch.Copy(pool_);
  lock.lock();
  if (!status.ok()) {
    state_.queue.Release(bytes);
    state_.progress.notify_all();
  }
  return status;
}

absl::Status BatchStream::Drain(Lock& lock) {
  RETURN_IF_ERROR(state_.stopped);
  if (state_.queue.entries().empty()) return absl::OkStatus();
  const EntryPtr last = state_.queue.entries().back();
  state_.RequestFlush();
  return Await(lock, [&] { return !state_.queue.Holds(last); });
}

absl::Status BatchStream::Await(Lock& lock, const std::function<bool()>& done) {
  const OutageTimer::Clock::time_point start = OutageTimer::Clock::now();
  while (!done()) {
    RETURN_IF_ERROR(state_.stopped);
    const OutageTimer::Wait wait = {start, options_.reconnect_timeout, is_closing_};
    RETURN_IF_ERROR(state_.outage.Check(wait));
    if (const std::optional<std::string> notice = state_.outage.TakeNotice(wait)) {
      lock.unlock();
      options_.on_warning(*notice);
      lock.lock();
    } else {
      state_.progress.wait(lock);
    }
  }
  return absl::OkStatus();
}

absl::Status BatchStream::CheckOpen() const { return is_closing_ ? Closed() : state_.stopped; }

std::string BatchStream::WhyNoRoom(const OutgoingBatch& batch) const {
  if (batch.bytes() > options_.resend_buffer_bytes) {
    return fmt::format("{}: a batch takes {} bytes, and resend_buffer_bytes is {}",
                       TensorLabel(batch.name()), batch.bytes(), options_.resend_buffer_bytes);
  }
  if (!state_.outage.is_active()) return "the resend buffer is full";
  return std::string(MessageOf(state_.outage.Cause()));
}

}  // namespace calibrant
