#include "server/journal/store_health.h"

#include "server/journal/pending_commit.h"

namespace calibrant {
namespace {

constexpr std::chrono::milliseconds kRoomCheckTime(100);

}  // namespace

absl::Status StoreHealth::status() const {
  const std::lock_guard lock(mu_);
  if (!last_write_.ok()) return Unshared(last_write_);
  // No call can interrupt a write to a local disk that hangs, but it can be reported.
  if (writing_since_ && Clock::now() - *writing_since_ > store_.timeout())
    return Unavailable("a commit has taken longer than --store-timeout");
  return Unshared(room_);
}

absl::Status StoreHealth::CheckRoom() const {
  if (has_room_) return absl::OkStatus();
  const std::lock_guard lock(mu_);
  return Unshared(room_);
}

void StoreHealth::BeginCommit() {
  const std::lock_guard lock(mu_);
  writing_since_ = Clock::now();
}

void StoreHealth::EndCommit(const absl::Status& outcome, bool had_tensors) {
  {
    const std::lock_guard lock(mu_);
    writing_since_.reset();
    if (outcome.ok() ? had_tensors : !absl::IsAborted(outcome)) last_write_ = Unshared(outcome);
  }
  if (outcome.ok() && Clock::now() - room_measured_ >= kRoomCheckTime) MeasureRoom();
}

void StoreHealth::CheckWhileIdle() {
  MeasureRoom();
  if (const std::lock_guard lock(mu_); last_write_.ok() && !store_.shared()) return;
  BeginCommit();
  EndCommit(store_.CheckWritable(), /*had_tensors=*/true);
}

void StoreHealth::MeasureRoom() {
  room_measured_ = Clock::now();
  if (store_.shared()) return;
  absl::Status room;
  const absl::Status read = store_.Read([&](SqlConnection& db) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<int64_t> bytes, db.FreeBytes());
    if (bytes) room = limits_.CheckFree(*bytes);
    return absl::OkStatus();
  });
  if (!read.ok()) return;
  const std::lock_guard lock(mu_);
  has_room_ = room.ok();
  room_ = Unshared(room);
}

}  // namespace calibrant
