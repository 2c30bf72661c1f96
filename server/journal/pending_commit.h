// A commit that may not have happened yet.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "kernels/base/status.h"

namespace calibrant {

// Returns a copy of `status` for another thread. Plain copies share a reference count, which the
// system's Abseil releases out of ThreadSanitizer's sight, so they would be reported as races.
inline absl::Status Unshared(const absl::Status& status) {
  return {status.code(), status.message()};
}

// Shared by all the changes of one group. Thread-safe.
class PendingCommit {
 public:
  // The journal moves a commit from one phase to the next, under the journal's lock.
  enum class Phase {
    kOpen,     // It still takes changes.
    kWriting,  // It may reach the store at any moment.
    kStored,
    kLost,  // It has failed, though the store may have it.
  };

  Phase phase() const { return phase_; }
  bool is_over() const { return phase() >= Phase::kStored; }

  // The commit's number, which is valid once the commit is stored.
  int64_t number() const { return number_; }

  // Returns none until just after the commit is over.
  std::optional<absl::Status> outcome() const {
    const std::lock_guard lock(mu_);
    return outcome_ ? std::optional(Unshared(*outcome_)) : std::nullopt;
  }

  absl::Status Wait() const {
    std::unique_lock lock(mu_);
    announced_.wait(lock, [&] { return outcome_.has_value(); });
    return Unshared(*outcome_);
  }

  // Calls `callback` once there is an outcome, perhaps at once. It must not block.
  void OnOutcome(std::function<void()> callback) {
    if (const std::lock_guard lock(mu_); !outcome_)
      return callbacks_.push_back(std::move(callback));
    callback();
  }

 private:
  friend class Journal;

  void Announce(const absl::Status& outcome) {
    std::unique_lock lock(mu_);
    outcome_ = Unshared(outcome);
    const auto callbacks = std::exchange(callbacks_, {});
    lock.unlock();
    announced_.notify_all();
    for (const auto& callback : callbacks) callback();
  }

  std::atomic<Phase> phase_ = Phase::kOpen;
  std::atomic<int64_t> number_ = 0;
  mutable std::mutex mu_;
  mutable std::condition_variable announced_;
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mu_);
  std::vector<std::function<void()>> callbacks_ ABSL_GUARDED_BY(mu_);
};

// A result that is valid only once a commit is durable. Returning one lets a call give up its
// thread while it waits for the commit.
template <typename T>
struct AfterCommit {
  // Returns an AfterCommit for the same commit, whose result has passed through `convert`.
  template <typename Convert>
  auto Then(Convert convert) && {
    using Result = decltype(convert(std::declval<T>()));
    return AfterCommit<Result>{std::move(commit),
                               [finish = std::move(finish), convert]() -> absl::StatusOr<Result> {
                                 ASSIGN_OR_RETURN(T result, finish());
                                 return convert(std::move(result));
                               }};
  }

  absl::StatusOr<T> Wait() const {
    RETURN_IF_ERROR(commit->Wait());
    return finish();
  }

  std::shared_ptr<PendingCommit> commit;
  std::function<absl::StatusOr<T>()> finish;
};

}  // namespace calibrant
