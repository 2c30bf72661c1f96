// Whether this server can commit.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "server/limits/limits.h"
#include "server/store/store.h"

namespace calibrant {

// The journal's committing thread keeps this up to date. Any thread may read it without waiting for
// the store.
class StoreHealth {
 public:
  StoreHealth(Store& store, const Limits& limits) : store_(store), limits_(limits) {
    MeasureRoom();
  }

  // Why batches cannot be made durable just now, or OK.
  absl::Status status() const;

  // Returns an error while the store's disk has less free space than --min-free-bytes.
  absl::Status CheckRoom() const;

  // Only the committing thread calls the methods below.

  // A commit that holds only writers' positions can succeed on a disk that is too full for any
  // batch. So a success counts as proof of health only if `had_tensors` is true.
  void BeginCommit();
  void EndCommit(const absl::Status& outcome, bool had_tensors);

  // Tries a write if the last write failed, or if the database could have gone away since.
  void CheckWhileIdle();

 private:
  using Clock = std::chrono::steady_clock;

  void MeasureRoom();

  Store& store_;
  const Limits limits_;
  Clock::time_point room_measured_;
  std::atomic<bool> has_room_ = true;

  mutable std::mutex mu_;
  absl::Status room_ ABSL_GUARDED_BY(mu_);
  absl::Status last_write_ ABSL_GUARDED_BY(mu_);
  std::optional<Clock::time_point> writing_since_ ABSL_GUARDED_BY(mu_);
};

}  // namespace calibrant
