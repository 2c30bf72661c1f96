#include "client/cpp/batch_stream.h"

#include <algorithm>
#include <random>
#include <utility>

#include "client/cpp/open_stream.h"
#include "common/grpc.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr std::chrono::milliseconds kRetryDelay(50);
// How long an idle stream gets to end with OK, before it is cancelled.
constexpr std::chrono::seconds kGoodbyeTime(1);

// A stream ends after this, so that the next batch cannot go out under a writer
// that has expired meanwhile.
constexpr std::chrono::hours kIdleTime(1);

// A stream that lasts this long was working, and its time is no part of an outage.
constexpr std::chrono::seconds kWorkingTime(2);

// How long a call waits while the servers have no room for its stream.
constexpr std::chrono::milliseconds kFullTime(1000);

constexpr size_t kRefusalsShown = 10;

// Spare blocks are freed when the sending thread has had no work for this long.
constexpr std::chrono::seconds kTrimTime(10);

absl::Status Closed() { return absl::CancelledError("the client is closed"); }

bool IsWorthRetrying(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsAborted(status) || absl::IsCancelled(status) ||
         absl::IsDeadlineExceeded(status) || absl::IsInternal(status) || absl::IsUnknown(status) ||
         absl::IsResourceExhausted(status);
}

}  // namespace

std::string RandomId() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

class BatchStream::CancellableContext : public grpc::ClientContext {
 public:
  explicit CancellableContext(BatchStream& stream) : stream_(stream) {
    stream_.replicas_.Sign(*this);
    const Lock lock(stream_.mu_);
    stream_.context_ = this;
    if (!stream_.stopped_.ok()) TryCancel();
  }

  ~CancellableContext() {
    const Lock lock(stream_.mu_);
    stream_.context_ = nullptr;
    stream_.progress_.notify_all();
  }

 private:
  BatchStream& stream_;
};

BatchStream::BatchStream(Replicas& replicas, const ClientOptions& options,
                         std::function<void(const std::string&)> on_refusal)
    : replicas_(replicas), options_(options), on_refusal_(std::move(on_refusal)) {
  StartNewWriter();
  sender_ = std::thread(&BatchStream::Run, this);
}

BatchStream::~BatchStream() {
  Stop(absl::CancelledError());
  sender_.join();
}

absl::Status BatchStream::Observe(OutgoingBatch batch) {
  return Submit(std::move(batch), nullptr).status();
}

absl::StatusOr<Quantized> BatchStream::Quantize(OutgoingBatch batch, TensorSink output) {
  if (!output) return InvalidArgument("it has no output to write to");
  return Submit(std::move(batch), std::move(output));
}

absl::Status BatchStream::Drain() {
  Lock lock(mu_);
  RETURN_IF_ERROR(stopped_);
  const EntryPtr last = queue_.empty() ? nullptr : queue_.back();
  if (last == nullptr) return absl::OkStatus();
  RequestFlush();
  return Await(lock, [&] { return Find(last->sequence) != last; });
}

absl::Status BatchStream::DrainName(const std::string& name, std::chrono::milliseconds patience) {
  Lock lock(mu_);
  const auto newest = std::find_if(queue_.rbegin(), queue_.rend(), [&](const EntryPtr& entry) {
    return KeyOf(entry->batch.name()) == KeyOf(name);
  });
  const EntryPtr last = newest == queue_.rend() ? nullptr : *newest;
  const auto is_drained = [&] { return last == nullptr || Find(last->sequence) != last; };
  if (last != nullptr) RequestFlush();
  progress_.wait_for(lock, patience, [&] { return is_drained() || outage_ || !stopped_.ok(); });
  if (outage_) return outage_->cause;
  return is_drained() ? stopped_ : Unavailable("an earlier batch is not durable yet");
}

BatchStream::Progress BatchStream::progress() {
  const Lock lock(mu_);
  return so_far_;
}

absl::Status BatchStream::Flush() {
  RETURN_IF_ERROR(Drain());
  const Lock lock(mu_);
  const std::vector<absl::Status> shown = std::exchange(refusals_, {});
  const int64_t count = std::exchange(refusal_count_, 0);
  if (count <= 1) return count == 0 ? absl::OkStatus() : shown[0];
  std::string message = fmt::format("{} batches were refused:", count);
  for (const absl::Status& refusal : shown) message += fmt::format("\n  {}", MessageOf(refusal));
  if (count > std::ssize(shown)) message += "\n  ...";
  return {shown[0].code(), message};
}

absl::Status BatchStream::Close() {
  {
    const Lock lock(mu_);
    closing_ = true;
  }
  absl::Status status = Flush();
  Stop(Closed());
  return status;
}

void BatchStream::WarnOfLate(const std::string& name) {
  if (const Lock lock(mu_); !late_names_.insert(name).second) return;
  options_.on_warning(TensorLabel(name) +
                      ": a batch was older than the window's open steps, and was left out");
}

void BatchStream::Stop(const absl::Status& reason) {
  Lock lock(mu_);
  stopped_.Update(reason);
  progress_.notify_all();
  work_.notify_all();
  if (queue_.empty()) progress_.wait_for(lock, kGoodbyeTime, [&] { return context_ == nullptr; });
  if (context_ != nullptr) context_->TryCancel();
}

absl::StatusOr<Quantized> BatchStream::Submit(OutgoingBatch batch, TensorSink output) {
  const auto entry = std::make_shared<Entry>(std::move(batch));
  const bool asks = entry->wants_answer = output != nullptr;
  entry->output = std::move(output);
  const bool copied = entry->batch.bytes() <= options_.resend_buffer_bytes;
  Lock lock(mu_);
  if (copied) {
    const int64_t bytes = entry->buffered_bytes = entry->batch.bytes();
    const auto has_room = [&] { return buffered_bytes_ + bytes <= options_.resend_buffer_bytes; };
    if (!has_room()) RequestFlush();
    RETURN_IF_ERROR(Await(lock, has_room));
    buffered_bytes_ += bytes;
    lock.unlock();
    const absl::Status status = entry->batch.Copy(pool_);
    lock.lock();
    if (!status.ok()) {
      buffered_bytes_ -= bytes;
      progress_.notify_all();
      return status;
    }
  }
  RETURN_IF_ERROR(closing_ ? Closed() : stopped_);
  entry->sequence = ++last_sequence_;
  queue_.push_back(entry);
  if (asks && entry->batch.chunk_count() == 0 && call_ != nullptr && !sending_ && !MustMove() &&
      sent_sequence_ == entry->sequence - 1) {
    SendTurn(lock).IgnoreError();  // The reading thread learns of a broken stream too.
  }
  if (HasUnsent() || stream_broken_ || !stopped_.ok()) work_.notify_one();
  if (copied && !asks) return Quantized();

  if (!copied) RequestFlush();
  const absl::Status status = Await(lock, [&] {
    return entry->withdrawn || Find(entry->sequence) != entry || (copied && !entry->wants_answer);
  });
  if (status.ok()) return std::move(entry->result);
  lock.unlock();
  Withdraw(*entry, status);
  return absl::Status(status.code(), fmt::format("{}; the batch may or may not have been counted",
                                                 MessageOf(status)));
}

absl::Status BatchStream::Await(Lock& lock, const std::function<bool()>& done) {
  const Clock::time_point start = Clock::now();
  for (; !done(); progress_.wait(lock)) {
    RETURN_IF_ERROR(stopped_);
    // Only failures are timed: a connection that works may take its time.
    if (!outage_) continue;
    const auto failed_for = outage_->last_failure - std::max(start, outage_->since);
    if (absl::IsResourceExhausted(outage_->cause) && failed_for >= kFullTime) return outage_->cause;
    if (failed_for >= options_.reconnect_timeout) {
      return Unavailable("lost the server at {}: {}", options_.address, MessageOf(outage_->cause));
    }
  }
  return absl::OkStatus();
}

// Gives the caller its memory back. If the batch has to be sent again, an empty
// one keeps its place in the sequence.
void BatchStream::Withdraw(Entry& entry, const absl::Status& reason) {
  const std::lock_guard caller_lock(entry.caller_mu);
  const Lock lock(mu_);
  entry.withdrawn = true;
  entry.wants_answer = false;
  entry.result = reason;
  Settle();
}

void BatchStream::Run() {
  Lock lock(mu_);
  while (true) {
    work_.wait(lock, [&] { return !queue_.empty() || !stopped_.ok(); });
    if (!stopped_.ok()) return;
    replica_ = &replicas_.current();
    lock.unlock();
    absl::Status status = Resume();
    const Clock::time_point resumed = Clock::now();
    if (status.ok()) status = Stream();
    pool_.Trim();
    if (!IsWorthRetrying(status)) return Stop(status);
    if (!absl::IsAborted(status) && !absl::IsCancelled(status)) replicas_.MoveOn(*replica_);
    lock.lock();
    if (queue_.empty()) continue;
    const Clock::time_point now = Clock::now();
    outage_ = {outage_ && now - resumed < kWorkingTime ? outage_->since : now, now, status};
    progress_.notify_all();
    work_.wait_for(lock, kRetryDelay, [&] { return !stopped_.ok(); });
  }
}

absl::Status BatchStream::Resume() {
  v1::ResumeWriterRequest request;
  v1::ResumeWriterResponse all;
  for (bool more = true; more;) {
    CancellableContext context(*this);
    *request.mutable_writer() = writer_;
    Lock lock(mu_);
    request.set_acknowledged_sequence(all.refusals().empty() ? durable_sequence_
                                                             : all.refusals().rbegin()->sequence());
    lock.unlock();
    v1::ResumeWriterResponse response;
    const absl::Status status = FromGrpc(replica_->stub.ResumeWriter(&context, request, &response));
    lock.lock();
    if (absl::IsNotFound(status) && ever_sent_sequence_ <= durable_sequence_) {
      StartNewWriter();  // No batch is in doubt, so the old one is not needed.
      continue;
    }
    if (absl::IsNotFound(status))
      return DataLoss("cannot tell which batches were counted: {}", MessageOf(status));
    RETURN_IF_ERROR(status);
    writer_.set_epoch(response.epoch());
    more = response.more();
    all.MergeFrom(response);
  }

  const Lock lock(mu_);
  if (all.durable_sequence() < durable_sequence_) {
    return DataLoss("the server has lost batches that it had stored; was its store replaced?");
  }
  durable_sequence_ = all.durable_sequence();
  for (const EntryPtr& entry : queue_) {
    if (entry->sequence > durable_sequence_) entry->refusal = absl::OkStatus();
  }
  NoteRefusals(all.refusals());
  Settle();
  so_far_.takes_summaries = all.takes_summaries();
  if (!all.takes_summaries() && std::ranges::any_of(queue_, [](const EntryPtr& entry) {
        return entry->batch.is_summary();
      })) {
    return Unavailable("it is an older release, and cannot take the summaries that are queued");
  }
  sent_sequence_ = sent_bytes_ = 0;
  send_limit_bytes_ = kFirstSendLimitBytes;
  stream_broken_ = false;
  flush_wanted_ = outage_.has_value() || flush_wanted_;
  return absl::OkStatus();
}

absl::Status BatchStream::Stream() {
  CancellableContext context(*this);
  const std::unique_ptr<Call> call = OpenStream<grpc::ByteBuffer, v1::StreamResponse>(
      *replica_->channel, "/calibrant.v1.Calibrant/Observe", context);
  absl::Status read_status;
  std::thread reader([&] {
    read_status = ReadAll(*call);
    if (!read_status.ok()) context.TryCancel();
    const Lock lock(mu_);
    stream_broken_ = true;
    may_send_.notify_one();
    work_.notify_one();
  });
  if (!SendAll(*call).ok()) context.TryCancel();
  reader.join();
  const absl::Status status = FromGrpc(call->Finish());
  RETURN_IF_ERROR(read_status);
  return status.ok() ? Unavailable("the server ended the stream") : status;
}

// Returns OK when the stream has ended, and an error if it has to be cut.
absl::Status BatchStream::SendAll(Call& call) {
  v1::StreamRequest first;
  *first.mutable_writer() = writer_;
  first.set_paced(true);
  first.mutable_labels()->insert(options_.labels.begin(), options_.labels.end());
  if (!Write(call, {{grpc::Slice(first.SerializeAsString())}})) return absl::OkStatus();
  Lock lock(mu_);
  call_ = &call;
  const auto due = [&] { return !sending_ && (HasUnsent() || stream_broken_ || !stopped_.ok()); };
  absl::StatusOr<bool> open = true;
  for (std::chrono::seconds idle(0); open.ok() && *open && idle < kIdleTime;) {
    const int64_t sent_before = sent_sequence_;
    if (work_.wait_for(lock, kTrimTime, due)) {
      if (stream_broken_ || !stopped_.ok()) break;
      open = MustMove() ? absl::CancelledError("moving to another server") : SendTurn(lock);
    } else {
      pool_.Trim();
    }
    idle = sending_ || sent_sequence_ != sent_before ? std::chrono::seconds(0) : idle + kTrimTime;
  }
  call_ = nullptr;
  lock.unlock();
  if (open.ok() && *open) call.WritesDone();
  return open.status();
}

// Sends what is next, without the lock meanwhile. Returns whether the stream is still open.
absl::StatusOr<bool> BatchStream::SendTurn(Lock& lock) {
  const std::vector<EntryPtr> entries = TakeUnsent();
  for (const EntryPtr& entry : entries) unflushed_bytes_ += entry->buffered_bytes;
  v1::StreamRequest trailer;
  // Asking early frees the buffer before it is full.
  if ((sent_sequence_ == last_sequence_ && std::exchange(flush_wanted_, false)) ||
      unflushed_bytes_ > options_.resend_buffer_bytes / 4) {
    unflushed_bytes_ = 0;
    trailer.set_flush(true);
  }
  trailer.set_acknowledged_sequence(durable_sequence_);
  Call& call = *call_;
  sending_ = true;
  lock.unlock();
  absl::StatusOr<bool> open = Send(call, entries, trailer);
  lock.lock();
  sending_ = false;
  return open;
}

// As many batches as fill a message, of which only the last may have chunks.
std::vector<BatchStream::EntryPtr> BatchStream::TakeUnsent() {
  std::vector<EntryPtr> entries;
  sent_sequence_ = std::max(sent_sequence_, last_sequence_ - std::ssize(queue_));
  for (int64_t bytes = 0; sent_sequence_ < last_sequence_ && bytes < kChunkBytes;) {
    EntryPtr entry = Find(sent_sequence_ + 1);
    if (entry->batch.head().size() > kChunkBytes && !entries.empty()) break;
    ++sent_sequence_;
    if (IsSettled(*entry)) continue;
    bytes += entry->batch.chunk_count() > 0 ? kChunkBytes : entry->batch.bytes();
    entries.push_back(std::move(entry));
  }
  ever_sent_sequence_ = std::max(ever_sent_sequence_, sent_sequence_);
  return entries;
}

// Returns whether the stream is still open.
absl::StatusOr<bool> BatchStream::Send(Call& call, const std::vector<EntryPtr>& entries,
                                       const v1::StreamRequest& trailer) {
  std::vector<grpc::Slice> parts;
  int64_t packed_bytes = 0;
  for (const EntryPtr& entry : entries) {
    // The sizes of summaries were only estimates when these entries were chosen.
    if (packed_bytes >= kChunkBytes && !Write(call, std::exchange(parts, {}))) return false;
    if (parts.empty()) packed_bytes = 0;
    Lock caller_lock(entry->caller_mu);
    if (const absl::Status status = entry->batch.AwaitSummary(); !status.ok()) {
      const Lock lock(mu_);
      entry->gpu_failure = Annotate(status, TensorLabel(entry->batch.name()));
    }
    const grpc::Slice head = entry->withdrawn ? grpc::Slice() : entry->batch.head();
    const int64_t chunks = entry->withdrawn ? 0 : entry->batch.chunk_count();
    caller_lock.unlock();
    parts.emplace_back(BatchPrefix(entry->sequence, static_cast<int64_t>(head.size())));
    parts.push_back(head);
    packed_bytes += chunks > 0 ? kChunkBytes : static_cast<int64_t>(head.size());
    for (int64_t i = 0; i < chunks; ++i) {
      if (!Write(call, parts)) return false;
      caller_lock.lock();
      if (entry->withdrawn) return absl::CancelledError();
      absl::StatusOr<grpc::Slice> chunk = entry->batch.Chunk(i, pool_);
      caller_lock.unlock();
      if (!chunk.ok()) {
        Withdraw(*entry, chunk.status());
        return chunk.status();
      }
      parts = {*std::move(chunk)};
    }
  }
  parts.emplace_back(trailer.SerializeAsString());
  return Write(call, parts);
}

bool BatchStream::Write(Call& call, std::span<const grpc::Slice> parts) {
  const grpc::ByteBuffer message(parts.data(), parts.size());
  Lock lock(mu_);
  may_send_.wait(lock, [&] { return sent_bytes_ < send_limit_bytes_ || stream_broken_; });
  sent_bytes_ += static_cast<int64_t>(message.Length());
  lock.unlock();
  return call.Write(message);
}

absl::Status BatchStream::ReadAll(Call& call) {
  std::optional<Answer> answer;
  for (v1::StreamResponse reply; call.Read(&reply);) RETURN_IF_ERROR(Receive(reply, answer));
  return absl::OkStatus();
}

absl::Status BatchStream::Receive(v1::StreamResponse& reply, std::optional<Answer>& answer) {
  if (const v1::Chunk& chunk = reply.chunk(); reply.has_chunk()) {
    if (!answer) return DataLoss("the server sent a chunk of no tensor");
    RETURN_IF_ERROR(answer->values_open ? ReceiveValues(*answer, chunk.data(), chunk.more())
                                        : answer->outliers.Add(chunk));
  } else if (reply.has_quantized()) {
    RETURN_IF_ERROR(BeginAnswer(*reply.mutable_quantized(), answer));
  }
  if (answer && !answer->values_open && answer->outliers.complete())
    Deliver(*std::exchange(answer, std::nullopt));
  for (const std::string& name : reply.late_names()) WarnOfLate(name);
  const Lock lock(mu_);
  if (reply.send_limit_bytes() > send_limit_bytes_) {
    send_limit_bytes_ = reply.send_limit_bytes();
    may_send_.notify_one();
  }
  NoteRefusals(reply.refusals());
  if (reply.durable_sequence() > durable_sequence_) {
    durable_sequence_ = reply.durable_sequence();
    outage_.reset();
  }
  Settle();
  return absl::OkStatus();
}

absl::Status BatchStream::BeginAnswer(v1::Quantized& quantized, std::optional<Answer>& answer) {
  ASSIGN_OR_RETURN(ChunkCounter counter, ChunkCounter::Begin(*quantized.mutable_values()));
  Lock lock(mu_);
  answer = {Find(quantized.sequence()), FromProto(quantized.stats()), std::move(counter), true,
            TensorAssembler()};
  lock.unlock();

  if (quantized.has_outliers()) {
    RETURN_IF_ERROR(answer->outliers.Begin(*quantized.mutable_outliers()->mutable_indices()));
    RETURN_IF_ERROR(answer->outliers.Begin(*quantized.mutable_outliers()->mutable_values()));
  }
  return ReceiveValues(*answer, quantized.values().data(), quantized.values().more());
}

absl::Status BatchStream::ReceiveValues(Answer& answer, const std::string& data, bool more) {
  ASSIGN_OR_RETURN(const int64_t offset, answer.values.Add(data, more));
  answer.values_open = more;
  if (answer.entry == nullptr) return absl::OkStatus();
  Entry& entry = *answer.entry;
  const std::lock_guard caller_lock(entry.caller_mu);
  if (!entry.output || entry.withdrawn || !answer.stats.ok()) return absl::OkStatus();
  const absl::Status written = entry.output(offset, std::as_bytes(std::span(data)));
  if (!written.ok()) answer.stats = written;
  return absl::OkStatus();
}

void BatchStream::Deliver(Answer answer) {
  if (answer.entry == nullptr) return;
  Entry& entry = *answer.entry;
  const std::lock_guard caller_lock(entry.caller_mu);
  // A resent batch is answered again, to nobody.
  if (!std::exchange(entry.output, nullptr) || entry.withdrawn) return;
  const Lock lock(mu_);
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

BatchStream::EntryPtr BatchStream::Find(int64_t sequence) const {
  const int64_t index = sequence - 1 - (last_sequence_ - std::ssize(queue_));
  return index >= 0 && index < std::ssize(queue_) ? queue_[index] : nullptr;
}

bool BatchStream::IsSettled(const Entry& entry) const {
  return entry.sequence <= durable_sequence_ && (!entry.wants_answer || !entry.refusal.ok());
}

void BatchStream::NoteRefusals(const google::protobuf::RepeatedPtrField<v1::Refusal>& refusals) {
  for (const v1::Refusal& refusal : refusals) {
    const EntryPtr entry = Find(refusal.sequence());
    if (entry == nullptr) continue;
    entry->refusal = FromProto(refusal);
    if (entry->wants_answer) RequestFlush();
  }
}

// Takes the batches whose fate is known off the queue.
void BatchStream::Settle() {
  for (; !queue_.empty() && IsSettled(*queue_.front()); queue_.pop_front()) {
    Entry& entry = *queue_.front();
    buffered_bytes_ -= entry.buffered_bytes;
    if (!entry.gpu_failure.ok()) entry.refusal = entry.gpu_failure;
    ++so_far_.settled_count;
    if (!entry.refusal.ok()) on_refusal_(entry.batch.name());
    if (entry.wants_answer) {
      entry.result = entry.refusal;
    } else if (!entry.refusal.ok() && !entry.withdrawn) {
      ++refusal_count_;
      if (refusals_.size() < kRefusalsShown) refusals_.push_back(entry.refusal);
    }
    outage_.reset();
  }
  progress_.notify_all();
}

void BatchStream::RequestFlush() {
  flush_wanted_ = true;
  work_.notify_one();
}

void BatchStream::StartNewWriter() {
  writer_.set_id(RandomId());
  writer_.set_epoch(0);
  last_sequence_ = ever_sent_sequence_ = durable_sequence_ = 0;
  for (const EntryPtr& entry : queue_) entry->sequence = ++last_sequence_;
}

}  // namespace calibrant
