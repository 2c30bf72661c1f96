// Settings of the whole process, which a library may not choose and a server should.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace calibrant {

// Call it before any thread starts.
inline void TuneProcess() {
  // Debian's Abseil has this on, and takes a global lock inside each of gRPC's own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // By default the memory of each message goes back to the kernel, and is faulted in anew.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // Each arena keeps what it once needed, and by default there are eight for each core. With
  // only one, the workers wait for the committer while it frees their batches.
  mallopt(M_ARENA_MAX, std::max(2, static_cast<int>(std::thread::hardware_concurrency()) / 2));
}

}  // namespace calibrant
