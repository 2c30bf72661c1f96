// Threads for the work that gRPC's own must not do.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace calibrant {

// Starts tasks in the order given. Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(int thread_count);

  // Finishes the tasks that are waiting.
  ~WorkerPool();

  void Post(std::function<void()> task);

 private:
  void Work();

  std::mutex mu_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace calibrant
