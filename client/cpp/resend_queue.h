// The batches that the server has not yet made durable.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "calibrant/v1/stream.pb.h"
#include "client/cpp/outgoing_batch.h"
#include "client/cpp/results.h"

namespace calibrant {

// Numbers batches without gaps, hands them out to be sent, and keeps each until it is settled. A
// batch is settled once it is durable and, if it was to be quantized, answered or refused. It never
// waits, and is not thread-safe.
class ResendQueue {
 public:
  struct Entry {
    int64_t sequence = 0;
    int64_t buffered_bytes = 0;
    absl::Status refusal;      // Final only once the batch is durable.
    absl::Status gpu_failure;  // Why an empty batch was sent in place of its summary.
    bool wants_answer = false;
    absl::StatusOr<Quantized> result = Quantized();  // For the caller that waits.

    // Guards the next three, which may use the caller's memory. Taken before the queue's lock.
    std::mutex caller_mu;
    OutgoingBatch batch;
    TensorSink output;
    bool withdrawn = false;  // Its caller has had an error. Written under both locks.

    explicit Entry(OutgoingBatch batch) : batch(std::move(batch)) {}
  };
  using EntryPtr = std::shared_ptr<Entry>;
  using Refusals = google::protobuf::RepeatedPtrField<v1::Refusal>;

  // About a message's worth of batches, and the fields to send after them.
  struct Turn {
    std::vector<EntryPtr> entries;
    v1::StreamRequest trailer;
  };

  // `on_refusal` is told of each entry that is settled as refused.
  ResendQueue(int64_t capacity_bytes, std::function<void(const Entry&)> on_refusal)
      : capacity_bytes_(capacity_bytes), on_refusal_(std::move(on_refusal)) {}

  // Room is reserved before a batch is copied. Settling an entry releases its `buffered_bytes`.
  bool HasRoom(int64_t bytes) const { return buffered_bytes_ + bytes <= capacity_bytes_; }
  void Reserve(int64_t bytes) { buffered_bytes_ += bytes; }
  void Release(int64_t bytes) { buffered_bytes_ -= bytes; }

  // Gives the entry the next sequence.
  void Push(EntryPtr entry);

  const std::deque<EntryPtr>& entries() const { return entries_; }
  EntryPtr Find(int64_t sequence) const;  // Null if it is not queued.
  bool Holds(const EntryPtr& entry) const { return Find(entry->sequence) == entry; }

  // The turn that takes the last batch will ask the server to commit at once.
  void RequestFlush() { flush_wanted_ = true; }

  bool HasUnsent() const { return sent_sequence_ < last_sequence_ || flush_wanted_; }
  int64_t sent_sequence() const { return sent_sequence_; }
  Turn TakeTurn();

  // Takes in a reply of the server, and settles what it can. Returns whether that was progress.
  bool Acknowledge(int64_t durable_sequence, const Refusals& refusals);

  // Takes the settled entries off the front, and returns whether there were any.
  bool Settle();

  // Prepares for a new stream, on which all that is queued will be sent.
  void Rewind();

  // Numbers the entries from 1 again, for a new writer. That is safe unless one is in doubt.
  bool HasBatchInDoubt() const { return ever_sent_sequence_ > durable_sequence_; }
  void Renumber();

  int64_t durable_sequence() const { return durable_sequence_; }
  int64_t settled_count() const { return settled_count_; }

 private:
  bool IsSettled(const Entry& entry) const;

  const int64_t capacity_bytes_;
  const std::function<void(const Entry&)> on_refusal_;

  std::deque<EntryPtr> entries_;
  int64_t buffered_bytes_ = 0;
  int64_t unflushed_bytes_ = 0;
  bool flush_wanted_ = false;
  int64_t last_sequence_ = 0;
  int64_t sent_sequence_ = 0;       // On the present stream.
  int64_t ever_sent_sequence_ = 0;  // On any stream of this writer.
  int64_t durable_sequence_ = 0;
  int64_t settled_count_ = 0;
};

}  // namespace calibrant
