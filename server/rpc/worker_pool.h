// Threads for the work that gRPC's own must not do.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"

namespace calibrant {

// Starts tasks in the order given, so many at a time. A task that has run for some milliseconds is
// searching or waiting, and no longer counts: another thread takes over the queue. So slow tasks
// cannot keep quick ones from starting. Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(int width);

  // Finishes the tasks that are waiting.
  ~WorkerPool();

  void Post(std::function<void()> task);

 private:
  using Clock = std::chrono::steady_clock;

  void Work();

  // These need `mu_`.
  Clock::time_point NextStart() const;
  void WakeIfNeeded();

  const size_t width_;
  std::mutex mu_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mu_);
  std::list<Clock::time_point> running_ ABSL_GUARDED_BY(mu_);  // Their starts, the oldest first.
  // The sleeping threads. The latest to fall asleep is woken first, so the spare ones stay cold.
  std::vector<std::condition_variable*> idle_ ABSL_GUARDED_BY(mu_);
  std::condition_variable* watcher_ ABSL_GUARDED_BY(mu_) = nullptr;  // Sleeps until NextStart.
  size_t waking_ ABSL_GUARDED_BY(mu_) = 0;  // Threads that will look at the queue.
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mu_);
};

}  // namespace calibrant
