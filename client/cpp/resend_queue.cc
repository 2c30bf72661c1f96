#include "client/cpp/resend_queue.h"

#include <algorithm>

#include "common/protos.h"

namespace calibrant {

void ResendQueue::Push(EntryPtr entry) {
  entry->sequence = ++last_sequence_;
  entries_.push_back(std::move(entry));
}

ResendQueue::EntryPtr ResendQueue::Find(int64_t sequence) const {
  const int64_t index = sequence - 1 - (last_sequence_ - std::ssize(entries_));
  return index >= 0 && index < std::ssize(entries_) ? entries_[index] : nullptr;
}

ResendQueue::Turn ResendQueue::TakeTurn() {
  Turn turn;
  sent_sequence_ = std::max(sent_sequence_, last_sequence_ - std::ssize(entries_));
  for (int64_t bytes = 0; sent_sequence_ < last_sequence_ && bytes < kChunkBytes;) {
    EntryPtr entry = Find(++sent_sequence_);
    if (IsSettled(*entry)) continue;
    bytes += entry->batch.bytes();
    unflushed_bytes_ += entry->buffered_bytes;
    turn.entries.push_back(std::move(entry));
  }
  ever_sent_sequence_ = std::max(ever_sent_sequence_, sent_sequence_);

  // Asking early frees the buffer before it is full.
  if ((sent_sequence_ == last_sequence_ && std::exchange(flush_wanted_, false)) ||
      unflushed_bytes_ > capacity_bytes_ / 4) {
    unflushed_bytes_ = 0;
    turn.trailer.set_flush(true);
  }
  turn.trailer.set_acknowledged_sequence(durable_sequence_);
  return turn;
}

bool ResendQueue::Acknowledge(int64_t durable_sequence, const Refusals& refusals) {
  for (const v1::Refusal& refusal : refusals) {
    const EntryPtr entry = Find(refusal.sequence());
    if (entry == nullptr) continue;
    entry->refusal = FromProto(refusal);
    if (entry->wants_answer) RequestFlush();
  }
  const bool has_advanced = durable_sequence > durable_sequence_;
  if (has_advanced) durable_sequence_ = durable_sequence;
  return Settle() || has_advanced;
}

bool ResendQueue::Settle() {
  const int64_t settled_before = settled_count_;
  for (; !entries_.empty() && IsSettled(*entries_.front()); entries_.pop_front()) {
    Entry& entry = *entries_.front();
    Release(entry.buffered_bytes);
    ++settled_count_;
    if (!entry.gpu_failure.ok()) entry.refusal = entry.gpu_failure;
    if (entry.refusal.ok()) continue;
    if (entry.wants_answer) entry.result = entry.refusal;
    on_refusal_(entry);
  }
  return settled_count_ > settled_before;
}

void ResendQueue::Rewind() {
  for (const EntryPtr& entry : entries_) {
    if (entry->sequence > durable_sequence_) entry->refusal = absl::OkStatus();
  }
  sent_sequence_ = 0;
  // A request to flush may have gone down with the last stream.
  if (ever_sent_sequence_ > 0) RequestFlush();
}

void ResendQueue::Renumber() {
  last_sequence_ = ever_sent_sequence_ = durable_sequence_ = 0;
  for (const EntryPtr& entry : entries_) entry->sequence = ++last_sequence_;
}

bool ResendQueue::IsSettled(const Entry& entry) const {
  return entry.sequence <= durable_sequence_ && (!entry.wants_answer || !entry.refusal.ok());
}

}  // namespace calibrant
