// The outcome of a commit that may not have happened yet.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace calibrant {

// A copy for another thread. Plain copies share a count that the system's Abseil
// releases out of ThreadSanitizer's sight, and would be reported as races.
inline absl::Status Unshared(const absl::Status& status) {
  return {status.code(), status.message()};
}

// Shared by all the changes of one group. Thread-safe.
class Ticket {
 public:
  // None while the commit is still to come.
  std::optional<absl::Status> outcome() const {
    const std::lock_guard lock(mu_);
    return outcome_ ? std::optional(Unshared(*outcome_)) : std::nullopt;
  }

  absl::Status Wait() const {
    std::unique_lock lock(mu_);
    resolved_.wait(lock, [&] { return outcome_.has_value(); });
    return Unshared(*outcome_);
  }

  // Calls `callback` once there is an outcome, perhaps at once. It must not
  // block or call the registry.
  void OnOutcome(std::function<void()> callback) {
    if (const std::lock_guard lock(mu_); !outcome_)
      return callbacks_.push_back(std::move(callback));
    callback();
  }

  void Resolve(const absl::Status& outcome) {
    std::unique_lock lock(mu_);
    outcome_ = Unshared(outcome);
    const auto callbacks = std::exchange(callbacks_, {});
    lock.unlock();
    resolved_.notify_all();
    for (const auto& callback : callbacks) callback();
  }

 private:
  mutable std::mutex mu_;
  mutable std::condition_variable resolved_;
  std::optional<absl::Status> outcome_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace calibrant
