// Threads that do one thing again and again.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace calibrant {

// Sleeps for `time`, or until the thread is to stop. Returns whether to go on.
inline bool Rest(const std::stop_token& stop, std::chrono::nanoseconds time) {
  std::mutex mu;
  std::unique_lock lock(mu);
  return !std::condition_variable_any().wait_for(lock, stop, time,
                                                 [&] { return stop.stop_requested(); });
}

// Runs `task` after each `period`, until the thread is destroyed.
inline std::jthread RunPeriodically(std::chrono::milliseconds period,
                                    std::function<void(const std::stop_token&)> task) {
  return std::jthread([period, task = std::move(task)](const std::stop_token& stop) {
    while (Rest(stop, period)) task(stop);
  });
}

}  // namespace calibrant
