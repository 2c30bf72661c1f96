#include "server/limits/stall_watch.h"

#include <algorithm>
#include <utility>

#include "server/limits/periodic.h"

namespace calibrant {

StallWatch::Timer::Timer(StallWatch& watch, std::function<void()> on_stall)
    : watch_(watch), on_stall_(std::move(on_stall)) {
  const std::lock_guard lock(watch_.mu_);
  watch_.timers_.insert(this);
}

StallWatch::Timer::~Timer() {
  const std::lock_guard lock(watch_.mu_);
  watch_.timers_.erase(this);
}

void StallWatch::Timer::Start() {
  if (deadline_.load() == kNever) deadline_ = Clock::now() + watch_.timeout_;
}

StallWatch::StallWatch(std::chrono::milliseconds timeout)
    : timeout_(timeout), thread_(RunPeriodically(timeout / 4, [this](const auto&) { Check(); })) {}

void StallWatch::Check() {
  const std::lock_guard lock(mu_);
  const auto is_due = [now = Clock::now()](Timer* timer) { return timer->deadline_.load() < now; };
  while (true) {
    const auto due = std::ranges::find_if(timers_, is_due);
    if (due == timers_.end()) return;
    const std::function<void()> on_stall = (*due)->on_stall_;
    (*due)->expired_ = true;
    timers_.erase(due);
    on_stall();
  }
}

}  // namespace calibrant
