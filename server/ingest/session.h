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

// Used by one thread at a time. It computes, and may read the store. It does not
// wait for memory or for durability, but says when its caller should. An error ends the stream; a
// refused batch is a reply.
class Session {
 public:
  struct Options {
    bool quantize_all = false;
    // Called from any thread when Poll or `blocked` has news, even after the session is gone.
    // It must take no lock of a stream's.
    std::function<void()> wake = [] {};
    // Told of each batch's verdict.
    std::function<void(const absl::Status&)> on_batch;
  };

  Session(const RequestContext& context, Options options)
      : context_(context), options_(std::move(options)) {}

  // Stops early once it has made a chunk's worth of replies, so that a small
  // request cannot pile up large answers, and also once it is blocked. Continue
  // must then be called until there is no backlog, before the next request.
  absl::Status Handle(v1::StreamRequest request);
  absl::Status Continue();
  bool has_backlog() const { return next_batch_ < request_.batches_size(); }

  // Whether the next request should wait, for lack of memory.
  bool blocked() const;

  // Whether it holds memory that only further requests can free.
  bool holds_memory() const { return memory_ != nullptr; }

  // No more requests will come. An unfinished batch is dropped, with an error.
  absl::Status End();

  // Acknowledges the commits that have finished.
  absl::Status Poll();

  bool all_durable() const { return uncommitted_.empty(); }

  std::vector<v1::StreamResponse> TakeReplies() { return std::exchange(replies_, {}); }

  // The memory that those stand in, to be kept until they are sent.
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
