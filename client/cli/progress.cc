#include "client/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/name.h"

namespace calibrant::cli {
namespace {

constexpr std::chrono::milliseconds kInterval(100);
constexpr int64_t kBarWidth = 20;

void EraseLine() {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\x1B[K");
}

}  // namespace

Progress::Progress()
    : enabled_(isatty(STDERR_FILENO) != 0), next_(std::chrono::steady_clock::now() + kInterval) {}

void Progress::Show(const std::string& label, int64_t done_bytes, int64_t total_bytes) {
  const auto now = std::chrono::steady_clock::now();
  if (!enabled_ || now < next_) return;
  next_ = now + kInterval;
  visible_ = true;
  const int64_t percent = 100 * done_bytes / std::max<int64_t>(total_bytes, 1);
  fmt::print(stderr, "\r[{:<{}}] {:3}% of {} MiB  {}\x1B[K",
             std::string(percent * kBarWidth / 100, '#'), kBarWidth, percent, total_bytes >> 20,
             Printable(label, 32));
}

void Progress::Erase() {
  if (std::exchange(visible_, false)) EraseLine();
}

void Warn(std::string_view message) {
  EraseLine();
  fmt::print(stderr, "calibrant: {}\n", message);
}

}  // namespace calibrant::cli
