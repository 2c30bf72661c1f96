// The memory that Calibrant takes for one GPU, within a limit.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "kernels/cuda/context.h"

namespace calibrant::cuda {

// The environment variable that sets the limit, in bytes.
inline constexpr char kMemoryLimitVariable[] = "CALIBRANT_GPU_MEMORY_BYTES";

enum class MemoryKind {
  kDevice,
  kPinned,  // Host memory, which the GPU can reach at the same address.
};

// Freeing memory makes the driver wait for the whole GPU. So blocks are kept for the next request
// of their size, and are freed only to make room. Thread-safe.
class MemoryPool {
 public:
  struct Block {
    MemoryKind kind;
    int64_t bytes;
    std::byte* data = nullptr;
    bool is_zero = false;  // Its holder sets this if it leaves the block all zero.

    template <typename T>
    T* As(int64_t byte_offset = 0) const {
      return reinterpret_cast<T*>(data + byte_offset);
    }
  };

  struct GiveBack {
    MemoryPool* pool;
    void operator()(Block* block) const;
  };

  // The GPU must be done with a buffer before it is destroyed.
  using Buffer = std::unique_ptr<Block, GiveBack>;

  MemoryPool(const Context& context, int64_t limit_bytes)
      : context_(context), limit_bytes_(limit_bytes) {}

  // ResourceExhausted past the limit, or if the GPU is full. Only a caller that keeps track of
  // `is_zero` may ask for it; for all others it is false.
  absl::StatusOr<Buffer> Allocate(MemoryKind kind, int64_t bytes, bool tracks_zero = false);

  // How many requests have failed.
  int64_t failure_count() const { return failure_count_; }

 private:
  absl::Status AllocateNew(Block& block);
  void FreeIdleBlocks();

  const Context& context_;
  const int64_t limit_bytes_;  // For both kinds together.

  std::atomic<int64_t> failure_count_ = 0;

  std::mutex mu_;
  int64_t held_bytes_ = 0;  // With the idle blocks.
  int64_t idle_bytes_ = 0;
  std::multimap<std::pair<MemoryKind, int64_t>, std::unique_ptr<Block>> idle_;
};

using Buffer = MemoryPool::Buffer;

}  // namespace calibrant::cuda
