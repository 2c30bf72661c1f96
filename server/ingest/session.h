// The protocol of an Observe or Quantize stream, without its transport.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "calibrant/v1/stream.pb.h"
#include "server/ingest/incoming_batch.h"

namespace calibrant {

// A session is used by one thread at a time. It computes, and may read the store. It does not wait
// for memory or for durability, but tells its caller when to wait. An error ends the stream. A
// refused batch is not an error, and gets a reply.
class Session {
 public:
  struct Options {
    bool quantize_all = false;
    // Called from any thread when Poll or `blocked` may have a new result, even after the session
    // is gone. It must not take any stream's lock.
    std::function<void()> wake = [] {};
    // Called for each batch with OK, or with the reason why it was refused.
    std::function<void(const absl::Status&)> on_batch;
  };

  Session(const RequestContext& context, Options options)
      : context_(context), options_(std::move(options)) {}

  // Handle stops early once it has made a chunk's worth of replies, so that a small request cannot
  // pile up large answers. It also stops once the session is blocked. The caller must then call
  // Continue until there is no backlog, before the next request.
  absl::Status Handle(v1::StreamRequest request);
  absl::Status Continue();
  bool has_backlog() const { return next_batch_ < request_.batches_size(); }

  // Whether the next request should wait, for lack of memory.
  bool blocked() const;

  // Whether it holds memory that only further requests can free.
  bool holds_memory() const { return memory_ != nullptr; }

  // Tells the session that no more requests will come. An unfinished batch is dropped, with an
  // error.
  absl::Status End();

  // Acknowledges the commits that have finished.
  absl::Status Poll();

  bool all_durable() const { return uncommitted_.empty(); }

  std::vector<v1::StreamResponse> TakeReplies() { return std::exchange(replies_, {}); }

  // Returns the leases on the memory that the replies take. Keep them until the replies are sent.
  std::vector<std::unique_ptr<Quota::Lease>> TakeReplyMemory() {
    return std::exchange(reply_memory_, {});
  }

 private:
  // The batches up to `sequence` are durable once `commit` is stored.
  struct Uncommitted {
    std::shared_ptr<PendingCommit> commit;
    int64_t sequence;
    std::vector<std::unique_ptr<Quota::Lease>> memory;  // Of their large summaries.
  };

  absl::Status Advance();
  absl::Status Submit();
  void ReplyWithRefusal(const absl::Status& reason);
  absl::Status Unfinished(std::string_view event) const;

  RequestContext context_;
  Options options_;
  const Freshness start_ = FreshNow();
  bool started_ = false;
  std::shared_ptr<const Labels> labels_;
  StreamPosition position_;
  v1::StreamRequest request_;
  int next_batch_ = 0;
  std::optional<IncomingBatch> batch_;
  std::unique_ptr<Quota::Lease> memory_;       // For `batch_`.
  bool has_refused_ = false;                   // Whether `batch_` has had its refusal already.
  std::shared_ptr<PendingCommit> congestion_;  // The commit that will free the journal's memory.
  std::deque<Uncommitted> uncommitted_;
  int64_t highest_sequence_ = 0;
  std::vector<v1::StreamResponse> replies_;
  std::vector<std::unique_ptr<Quota::Lease>> reply_memory_;
};

}  // namespace calibrant
