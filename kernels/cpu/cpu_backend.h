// The back end for CPUs: vectors chosen at run time, and threads.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/backend.h"

namespace calibrant {

struct CpuOptions {
  int max_threads = 0;                      // For one call. 0 is one for each core.
  int64_t min_values_per_thread = 1 << 20;  // Less work does not pay for starting one.
};

std::unique_ptr<Backend> NewCpuBackend(CpuOptions options = {});

// One that starts no threads, for callers that have their own use for the other cores.
Backend& BackendOfThisThread();

}  // namespace calibrant
