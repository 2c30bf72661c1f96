// Keeps searches, exports and large reads from starving everything else.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "server/limits/quota.h"

namespace calibrant {

// The few cores and the memory that all slow work shares. Slow calls take turns at the cores.
// Thread-safe.
class SlowLane {
 public:
  SlowLane(int cores, int64_t bytes) : turns_(cores), memory_(bytes) {}

  // The calls that are taking turns just now.
  int call_count() const { return call_count_; }

 private:
  friend class Pace;

  Quota turns_;
  Quota memory_;
  std::atomic<int> call_count_ = 0;
};

// Paces one call whose work may turn out to be long. A call runs freely for its first few
// milliseconds, and after that only when it has a turn in the SlowLane. So a small read never waits
// for a large one, and large reads share their cores evenly. Used by one thread at a time.
class Pace {
 public:
  using IsCancelled = std::function<bool()>;

  // Never waits, and is never cancelled.
  Pace() = default;

  Pace(SlowLane& lane, IsCancelled is_cancelled)
      : lane_(&lane), is_cancelled_(std::move(is_cancelled)), takes_turns_(true) {}

  // For one of the server's own threads, which needs memory but no turns.
  static Pace InBackground(SlowLane& lane, IsCancelled is_cancelled) {
    return {lane, std::move(is_cancelled), false};
  }

  Pace(const Pace&) = delete;
  Pace& operator=(const Pace&) = delete;
  ~Pace();

  // To be called between tensors, channels and blocks. It may wait for a turn. An error means that
  // the work must stop: its client has gone, or too many calls are waiting.
  absl::Status Check();

  // Returns an error if the client has gone. Unlike Check it never waits, so it may run under a
  // lock.
  absl::Status CheckClient() const;

  // Call this before waiting for anything else. Otherwise the call could hold a turn while it waits
  // for another call that needs one.
  void GiveUpTurn() { turn_.reset(); }

  // Reserves memory for a read, for as long as the result lives. The result is null if the read is
  // too small to count. A call that already holds memory gets more at once, since waiting could
  // deadlock.
  using Memory = std::shared_ptr<Quota::Lease>;
  absl::StatusOr<Memory> Reserve(int64_t bytes);

  static bool IsLarge(int64_t bytes) { return bytes > (4 << 20); }

 private:
  using Clock = std::chrono::steady_clock;

  Pace(SlowLane& lane, IsCancelled is_cancelled, bool takes_turns)
      : lane_(&lane), is_cancelled_(std::move(is_cancelled)), takes_turns_(takes_turns) {}

  absl::Status JoinLane();
  absl::Status Await(Quota::Lease& lease, int64_t amount);

  SlowLane* lane_ = nullptr;
  IsCancelled is_cancelled_;
  bool takes_turns_ = false;
  bool is_in_lane_ = false;
  std::optional<Clock::time_point> runs_until_;  // None before the first check.
  std::optional<Quota::Lease> turn_;
  std::weak_ptr<Quota::Lease> memory_;
  int64_t memory_bytes_ = 0;
};

}  // namespace calibrant
