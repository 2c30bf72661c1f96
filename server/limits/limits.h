// How much state a server takes on. Each refusal names the flag that raises its limit.
#pragma once

#include <cstdint>

#include "common/settings.h"
#include "kernels/base/status.h"

namespace calibrant {

struct Limits {
  int64_t max_names = 1'000'000;  // The most tensors in the store, not counting snapshots.
  int64_t max_channels = kMaxChannels;
  int max_window_steps = 1024;
  int64_t max_snapshots = 10'000;
  int64_t max_refusals = 1'000'000;  // The most refusals that one writer may leave unacknowledged.
  int64_t min_free_bytes = 128 << 20;  // The least free space on a SQLite store's disk.

  // Past either of these limits, the least recently seen writers or sources are forgotten.
  int64_t max_writers = 1'000'000;
  int64_t max_sources = 10'000;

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

  absl::Status CheckRefusals(int64_t count) const {
    if (count <= max_refusals) return absl::OkStatus();
    return ResourceExhausted(
        "the writer has the {} refusals that --max-refusals allows; acknowledge them",
        max_refusals);
  }

  // A full disk is reported as an outage and not as a refusal, so that clients keep their batches
  // and send them again.
  absl::Status CheckFree(int64_t bytes) const {
    if (bytes >= min_free_bytes) return absl::OkStatus();
    return Unavailable(
        "the store's disk has {} MiB free, which is under --min-free-bytes; delete what is not "
        "needed",
        bytes >> 20);
  }
};

}  // namespace calibrant
