#include "server/rpc/worker_pool.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace calibrant {
namespace {

constexpr std::chrono::milliseconds kQuickTaskTime(5);

// Beside the pool's width. More than the slow lane admits, so that some are left for quick tasks.
constexpr size_t kMaxSpareThreads = 256;

}  // namespace

WorkerPool::WorkerPool(int width) : width_(width) {}

WorkerPool::~WorkerPool() {
  std::unique_lock lock(mu_);
  stopping_ = true;
  for (std::condition_variable* idle : idle_) idle->notify_one();
  while (!threads_.empty()) {
    std::thread thread = std::move(threads_.back());
    threads_.pop_back();
    lock.unlock();
    thread.join();
    lock.lock();
  }
}

void WorkerPool::Post(std::function<void()> task) {
  const std::lock_guard lock(mu_);
  tasks_.push_back(std::move(task));
  WakeIfNeeded();
}

// When fewer than `width_` of the running tasks will be young.
WorkerPool::Clock::time_point WorkerPool::NextStart() const {
  if (running_.size() < width_) return {};
  return *std::prev(running_.end(), static_cast<ptrdiff_t>(width_)) + kQuickTaskTime;
}

// Sees to it that some thread will start the next task, now or once it is due.
void WorkerPool::WakeIfNeeded() {
  if (tasks_.empty() || waking_ > 0) return;
  if (watcher_ != nullptr) {
    if (running_.size() < width_) watcher_->notify_one();
  } else if (!idle_.empty()) {
    ++waking_;
    idle_.back()->notify_one();
    idle_.pop_back();
  } else if (threads_.size() < width_ + kMaxSpareThreads) {
    ++waking_;
    threads_.emplace_back([this] { Work(); });
  }
}

void WorkerPool::Work() {
  std::condition_variable wake;
  std::unique_lock lock(mu_);
  --waking_;
  while (!tasks_.empty() || !stopping_) {
    if (!tasks_.empty() && (stopping_ || NextStart() <= Clock::now())) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      const auto start = running_.insert(running_.end(), Clock::now());
      WakeIfNeeded();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      running_.erase(start);
    } else if (!tasks_.empty() && watcher_ == nullptr) {
      watcher_ = &wake;
      wake.wait_until(lock, NextStart());
      watcher_ = nullptr;
    } else {
      idle_.push_back(&wake);
      wake.wait(lock, [&] { return stopping_ || std::ranges::count(idle_, &wake) == 0; });
      if (std::erase(idle_, &wake) == 0) --waking_;
    }
  }
}

}  // namespace calibrant
