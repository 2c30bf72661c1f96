// Waiting on a condition variable, for code that goes into the Python wheel.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace calibrant {

// As `changed.wait(lock, done)`. That function needs the libstdc++ of GCC 12, which would keep the
// wheel off older systems, and the timed one does not.
template <typename Predicate>
void Await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Predicate done) {
  while (!changed.wait_for(lock, std::chrono::hours(24), done)) {
  }
}

}  // namespace calibrant
