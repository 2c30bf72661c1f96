// The work that no request waits for.
#pragma once

#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#include "server/core/core.h"

namespace calibrant {

// Folds deltas, sweeps what has been deleted, and forgets what has had its time, until it is
// destroyed. Each chore is many short writes, none of which changes an answer but an expiry.
class Upkeep {
 public:
  struct Options {
    std::chrono::milliseconds expire_idle_scopes{0};  // 0 is never.
    std::function<void(int count)> on_folds;
  };

  Upkeep(Core& core, const Options& options);

 private:
  using Chore = std::function<absl::Status(const std::stop_token&)>;

  // A failure is logged once, until the chore works again. An outage is the server's to log.
  void Repeat(const char* what, std::chrono::milliseconds period, Chore chore);

  std::vector<std::jthread> threads_;
};

}  // namespace calibrant
