#include "server/limits/quota.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace calibrant {

bool Quota::Lease::TryReserve(int64_t amount) {
  const std::lock_guard lock(quota_.mu_);
  return quota_.TakeIfFree(*this, amount);
}

bool Quota::Lease::Reserve(int64_t amount, std::function<void()> on_grant) {
  amount = std::min(amount, quota_.capacity_);
  const std::lock_guard lock(quota_.mu_);
  if (quota_.TakeIfFree(*this, amount)) return true;
  amount_ = amount;
  waiting_ = true;
  on_grant_ = std::move(on_grant);
  quota_.queue_.push_back(this);
  return false;
}

bool Quota::Lease::StopWaiting() {
  std::unique_lock lock(quota_.mu_);
  if (!std::exchange(waiting_, false)) return false;
  quota_.queue_.remove(this);
  amount_ = 0;
  quota_.GrantWaiting(lock);
  return true;
}

bool Quota::Lease::TryGrow(int64_t amount) {
  const std::lock_guard lock(quota_.mu_);
  if (amount <= amount_) return true;
  if (quota_.used_ + amount - amount_ > quota_.capacity_) return false;
  quota_.used_ += amount - std::exchange(amount_, amount);
  return true;
}

void Quota::Lease::Resize(int64_t amount) {
  StopWaiting();
  std::unique_lock lock(quota_.mu_);
  quota_.used_ += amount - std::exchange(amount_, amount);
  quota_.GrantWaiting(lock);
}

bool Quota::Lease::waiting() const {
  const std::lock_guard lock(quota_.mu_);
  return waiting_;
}

int64_t Quota::used() const {
  const std::lock_guard lock(mu_);
  return used_;
}

bool Quota::TakeIfFree(Lease& lease, int64_t amount) {
  if (!queue_.empty() || used_ + amount > capacity_) return false;
  used_ += lease.amount_ = amount;
  return true;
}

void Quota::GrantWaiting(std::unique_lock<std::mutex>& lock) {
  std::vector<std::function<void()>> granted;
  for (; !queue_.empty() && used_ + queue_.front()->amount_ <= capacity_; queue_.pop_front()) {
    Lease& next = *queue_.front();
    used_ += next.amount_;
    next.waiting_ = false;
    granted.push_back(std::exchange(next.on_grant_, nullptr));
  }
  lock.unlock();
  for (const auto& on_grant : granted) on_grant();
}

}  // namespace calibrant
