#include "server/rpc/worker_pool.h"

#include <utility>

namespace calibrant {

WorkerPool::WorkerPool(int thread_count) {
  for (int i = 0; i < thread_count; ++i) threads_.emplace_back([this] { Work(); });
}

WorkerPool::~WorkerPool() {
  const std::lock_guard lock(mu_);
  stopping_ = true;
  posted_.notify_all();
}

void WorkerPool::Post(std::function<void()> task) {
  const std::lock_guard lock(mu_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

void WorkerPool::Work() {
  while (true) {
    std::unique_lock lock(mu_);
    posted_.wait(lock, [&] { return !tasks_.empty() || stopping_; });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace calibrant
