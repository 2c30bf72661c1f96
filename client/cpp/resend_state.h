// What a client's callers share with the threads that send its batches and read the replies.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "client/cpp/resend_queue.h"
#include "client/cpp/retries.h"

namespace calibrant {

struct ResendState {
  using Lock = std::unique_lock<std::mutex>;

  // Needs `mu`.
  void RequestFlush() {
    queue.RequestFlush();
    work.notify_one();
  }

  // Gives the caller its memory back, with an error. If the batch has to be sent again, an empty
  // one keeps its place in the sequence. Takes the locks itself.
  void Withdraw(ResendQueue::Entry& entry, const absl::Status& reason) {
    const std::lock_guard caller_lock(entry.caller_mu);
    const std::lock_guard lock(mu);
    entry.withdrawn = true;
    entry.wants_answer = false;
    entry.result = reason;
    if (queue.Settle()) outage.End();
    progress.notify_all();
  }

  // These are guarded by `mu`.
  ResendQueue queue;
  OutageTimer outage;
  absl::Status stopped;                 // Once it is an error, every call returns it.
  std::optional<bool> takes_summaries;  // None until a server has answered.

  std::mutex mu;
  std::condition_variable progress;  // For callers.
  std::condition_variable work;      // For the sending thread.
};

}  // namespace calibrant
