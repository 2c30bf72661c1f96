// Deadlines for clients that hold the server's memory and do nothing.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <set>
#include <thread>

namespace calibrant {

// Thread-safe, and must outlive its timers.
class StallWatch {
 public:
  using Clock = std::chrono::steady_clock;

  // Calls `on_stall` once the timer has run for the watch's timeout. `on_stall` may destroy any
  // timer, and is never called after this timer's destructor has returned. Start and Stop take no
  // lock.
  class Timer {
   public:
    Timer(StallWatch& watch, std::function<void()> on_stall);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer();

    // Does nothing if the timer is already running.
    void Start();
    void Stop() { deadline_ = kNever; }
    bool expired() const { return expired_; }

   private:
    friend class StallWatch;
    static constexpr Clock::time_point kNever = Clock::time_point::max();

    StallWatch& watch_;
    const std::function<void()> on_stall_;
    std::atomic<Clock::time_point> deadline_ = kNever;
    std::atomic<bool> expired_ = false;
  };

  explicit StallWatch(std::chrono::milliseconds timeout);

 private:
  void Check();

  const std::chrono::milliseconds timeout_;
  std::recursive_mutex mu_;
  std::set<Timer*> timers_;
  std::jthread thread_;
};

}  // namespace calibrant
