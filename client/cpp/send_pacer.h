// Keeps one stream within the `send_limit_bytes` that the server has granted it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>

#include "common/grpc.h"

namespace calibrant {

// One thread sends, and another raises the limit.
class SendPacer {
 public:
  // Waits until a message may begin, and counts it.
  void Admit(int64_t message_bytes) {
    std::unique_lock lock(mu_);
    raised_.wait(lock, [&] { return sent_bytes_ < limit_bytes_; });
    sent_bytes_ += message_bytes;
  }

  // A lower limit than the present one changes nothing.
  void Raise(int64_t limit_bytes) {
    const std::lock_guard lock(mu_);
    if (limit_bytes <= limit_bytes_) return;
    limit_bytes_ = limit_bytes;
    raised_.notify_one();
  }

  // For a stream that has ended, so that its sender goes on and finds that out.
  void Lift() { Raise(std::numeric_limits<int64_t>::max()); }

 private:
  std::mutex mu_;
  std::condition_variable raised_;
  int64_t sent_bytes_ = 0;
  int64_t limit_bytes_ = kFirstSendLimitBytes;
};

}  // namespace calibrant
