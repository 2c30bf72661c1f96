// A thread that does one thing again and again.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace calibrant {

// Runs `task` after each `period`, until the thread is destroyed.
inline std::jthread RunPeriodically(std::chrono::milliseconds period, std::function<void()> task) {
  return std::jthread([period, task = std::move(task)](const std::stop_token& stop) {
    std::mutex mu;
    std::condition_variable_any stopped;
    std::unique_lock lock(mu);
    while (!stopped.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) task();
  });
}

}  // namespace calibrant
