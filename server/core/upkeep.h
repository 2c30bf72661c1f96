// The work that no request waits for.
#pragma once

#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#include "server/core/core.h"

namespace calibrant {

// Runs the background chores until it is destroyed: folding deltas into new bases, sweeping the
// rows of deleted tensors, and forgetting what has expired. Each chore is many short writes. Only
// an expiry changes the answer to a request.
class Upkeep {
 public:
  struct Options {
    std::chrono::milliseconds expire_idle_scopes{0};  // 0 is never.
    std::function<void(int count)> on_folds;
  };

  Upkeep(Core& core, const Options& options);

 private:
  using Chore = std::function<absl::Status(const std::stop_token&)>;

  // Runs `chore` once in each `period`. A failure is logged once, until the chore works again. An
  // outage of the store is not logged here, because Server logs it.
  void Repeat(const char* what, std::chrono::milliseconds period, Chore chore);

  std::vector<std::jthread> threads_;
};

}  // namespace calibrant
