// All that the CUDA back end asks of a GPU. launch/ implements it with a CUDA
// stream, and the tests with threads, so that everything above it is tested
// without a GPU.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/cuda/device/arguments.h"

namespace calibrant::cuda {

// Runs copies and kernels in order, in the background. Used by one thread at a
// time.
class Queue {
 public:
  // Pinned host memory, and as much on the device.
  struct Buffer {
    void* host = nullptr;
    void* device = nullptr;
    int64_t bytes = 0;
  };

  static constexpr int kSlots = 4;

  virtual ~Queue() = default;

  // The buffer of a slot, with unspecified contents. Replaces the slot's last
  // one, which queued work must no longer use.
  virtual absl::StatusOr<Buffer> Reserve(int slot, int64_t bytes) = 0;

  virtual absl::Status Upload(const Buffer& buffer) = 0;
  virtual absl::Status Download(const Buffer& buffer) = 0;
  virtual absl::Status ZeroOnDevice(const Buffer& buffer) = 0;
  virtual absl::Status Launch(const KernelArguments& arguments) = 0;

  // Returns once all queued work is done.
  virtual absl::Status Wait() = 0;
};

}  // namespace calibrant::cuda
