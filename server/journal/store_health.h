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

// The committer keeps it up to date, and any thread may ask without waiting for the store.
class StoreHealth {
 public:
  StoreHealth(Store& store, const Limits& limits) : store_(store), limits_(limits) {
    MeasureRoom();
  }

  // Why batches cannot be made durable just now, or OK.
  absl::Status status() const;

  // An error while the disk is under its limit.
  absl::Status CheckRoom() const;

  // The rest is for the committer.

  // A commit that has only writers can succeed on a disk too full for any batch, so it proves
  // nothing by succeeding.
  void BeginCommit();
  void EndCommit(const absl::Status& outcome, bool had_tensors);

  // Tries a write, if the last has failed or the database could have gone away since.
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
