// How much state a server takes on. Each refusal names the flag that raises its limit.
#pragma once

#include <cstdint>

#include "common/settings.h"
#include "kernels/base/status.h"

namespace calibrant {

struct Limits {
  int64_t max_names = 1'000'000;  // Beside those in snapshots.
  int64_t max_channels = kMaxChannels;
  int max_window_steps = 1024;
  int64_t max_snapshots = 10'000;
  int64_t min_free_bytes = 128 << 20;  // Of the disk under a SQLite store.

  absl::Status CheckNames(int64_t count) const {
    if (count <= max_names) return absl::OkStatus();
    return ResourceExhausted("the server may hold {} names; delete some, or raise --max-names",
                             max_names);
  }

  absl::Status CheckChannels(int64_t count) const {
    if (count <= max_channels) return absl::OkStatus();
    return ResourceExhausted("it has {} channels; at most {} are allowed, by --max-channels", count,
                             max_channels);
  }

  absl::Status CheckWindow(const WindowSpec& window) const {
    if (window.steps <= max_window_steps) return absl::OkStatus();
    return ResourceExhausted("its window has {} steps; --max-window-steps allows {}", window.steps,
                             max_window_steps);
  }

  absl::Status CheckSnapshots(int64_t count) const {
    if (count <= max_snapshots) return absl::OkStatus();
    return ResourceExhausted(
        "the server may hold {} snapshots; delete some, or raise --max-snapshots", max_snapshots);
  }

  absl::Status CheckFree(int64_t bytes) const {
    if (bytes >= min_free_bytes) return absl::OkStatus();
    return ResourceExhausted(
        "the store's disk has {} MiB free, which is under --min-free-bytes; delete what is not "
        "needed",
        bytes >> 20);
  }
};

}  // namespace calibrant
