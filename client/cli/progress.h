// A progress line on standard error, for work that takes a while.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace calibrant::cli {

// Shows nothing unless standard error is a terminal. Erases itself at the end.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Erase(); }

  void Show(const std::string& label, int64_t done_bytes, int64_t total_bytes);
  void Erase();

 private:
  bool enabled_;
  bool visible_ = false;
  std::chrono::steady_clock::time_point next_;
};

// Prints a line on standard error, in place of any progress line. Thread-safe.
void Warn(std::string_view message);

}  // namespace calibrant::cli
