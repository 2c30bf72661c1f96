#include "server/limits/pace.h"

#include <algorithm>
#include <future>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFreeTime(10);
constexpr milliseconds kTurnTime(10);

// A waiting call looks this often at whether its client is still there.
constexpr milliseconds kCancelCheckTime(100);

// Each holds a thread, and the pools have some more than this.
constexpr int kMaxSlowCalls = 192;

absl::Status ClientHasGone() { return absl::CancelledError("the client has gone"); }

}  // namespace

Pace::~Pace() {
  if (is_in_lane_) --lane_->call_count_;
}

absl::Status Pace::CheckClient() const {
  return lane_ != nullptr && is_cancelled_() ? ClientHasGone() : absl::OkStatus();
}

absl::Status Pace::Check() {
  RETURN_IF_ERROR(CheckClient());
  if (!takes_turns_) return absl::OkStatus();
  const Clock::time_point now = Clock::now();
  if (!runs_until_) runs_until_ = now + kFreeTime;
  if (now < *runs_until_) return absl::OkStatus();
  RETURN_IF_ERROR(JoinLane());
  RETURN_IF_ERROR(Await(turn_.emplace(lane_->turns_), 1));
  runs_until_ = Clock::now() + kTurnTime;
  return absl::OkStatus();
}

absl::StatusOr<Pace::Memory> Pace::Reserve(int64_t bytes) {
  if (lane_ == nullptr || !IsLarge(bytes)) return nullptr;
  Memory memory = memory_.lock();
  if (memory != nullptr) {
    memory->Resize(memory_bytes_ += bytes);
    return memory;
  }
  memory_ = memory = std::make_shared<Quota::Lease>(lane_->memory_);
  memory_bytes_ = std::min(bytes, lane_->memory_.capacity());
  if (memory->TryReserve(memory_bytes_)) return memory;
  GiveUpTurn();
  if (takes_turns_) RETURN_IF_ERROR(JoinLane());
  RETURN_IF_ERROR(Await(*memory, memory_bytes_));
  return memory;
}

absl::Status Pace::JoinLane() {
  if (std::exchange(is_in_lane_, true) || ++lane_->call_count_ <= kMaxSlowCalls)
    return absl::OkStatus();
  return Unavailable(
      "the server is busy with {} searches, exports and large reads; try again later",
      kMaxSlowCalls);
}

absl::Status Pace::Await(Quota::Lease& lease, int64_t amount) {
  const auto granted = std::make_shared<std::promise<void>>();
  const std::future<void> grant = granted->get_future();
  if (lease.Reserve(amount, [granted] { granted->set_value(); })) return absl::OkStatus();
  while (grant.wait_for(kCancelCheckTime) == std::future_status::timeout) {
    if (is_cancelled_()) return ClientHasGone();
  }
  return absl::OkStatus();
}

}  // namespace calibrant
