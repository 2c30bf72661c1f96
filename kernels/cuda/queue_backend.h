// The host side of the CUDA back end: plain C++ above cuda/queue.h.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/queue.h"

namespace calibrant::cuda {

struct QueueBackendOptions {
  std::string device;
  std::string description;
  std::function<absl::StatusOr<std::unique_ptr<Queue>>()> new_queue;
  int64_t piece_values = 1 << 21;  // In one upload. Below 2^32, where bin counts wrap.
};

// Cuts a slice into pieces that take turns on two queues, so that one piece is
// staged and uploaded while the kernel of another runs.
std::unique_ptr<Backend> NewQueueBackend(QueueBackendOptions options);

}  // namespace calibrant::cuda
