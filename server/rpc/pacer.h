// Flow control for the streams that ask for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "calibrant/v1/stream.pb.h"
#include "common/grpc.h"

namespace calibrant {

// gRPC widens a busy connection's window without limit, and buffers all of it
// while the server is behind. So the server tells a paced client how far it may
// send. Not thread-safe.
class StreamPacer {
 public:
  void Enable() { enabled_ = true; }

  // Counts a message that has left the queues.
  void Consume(int64_t bytes) { consumed_ += bytes; }

  // Lets the client be `window` ahead. That gets a reply of its own only once
  // half the window is used.
  void Grant(int64_t window, std::vector<v1::StreamResponse>& replies) {
    if (!enabled_ || (replies.empty() && limit_ - consumed_ > window / 2)) return;
    limit_ = std::max(limit_, consumed_ + window);
    (replies.empty() ? replies.emplace_back() : replies.back()).set_send_limit_bytes(limit_);
  }

 private:
  bool enabled_ = false;
  int64_t consumed_ = 0;
  int64_t limit_ = kFirstSendLimitBytes;
};

}  // namespace calibrant
