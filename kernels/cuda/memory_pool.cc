#include "kernels/cuda/memory_pool.h"

namespace calibrant::cuda {

void MemoryPool::GiveBack::operator()(Block* block) const {
  const std::lock_guard lock(pool->mu_);
  pool->idle_bytes_ += block->bytes;
  pool->idle_.emplace(std::pair(block->kind, block->bytes), block);
}

absl::StatusOr<Buffer> MemoryPool::Allocate(MemoryKind kind, int64_t bytes, bool tracks_zero) {
  const std::lock_guard lock(mu_);
  if (auto found = idle_.extract({kind, bytes})) {
    idle_bytes_ -= bytes;
    found.mapped()->is_zero &= tracks_zero;
    return Buffer(found.mapped().release(), {this});
  }
  if (held_bytes_ - idle_bytes_ + bytes > limit_bytes_) {
    ++failure_count_;
    return ResourceExhausted(
        "{} more bytes of GPU memory would pass the limit of {}, which {} sets", bytes,
        limit_bytes_, kMemoryLimitVariable);
  }
  if (held_bytes_ + bytes > limit_bytes_) FreeIdleBlocks();
  auto block = std::make_unique<Block>(Block{kind, bytes});
  absl::Status status = AllocateNew(*block);
  if (absl::IsResourceExhausted(status) && !idle_.empty()) {
    FreeIdleBlocks();
    status = AllocateNew(*block);
  }
  failure_count_ += status.ok() ? 0 : 1;
  RETURN_IF_ERROR(status);
  held_bytes_ += bytes;
  return Buffer(block.release(), {this});
}

absl::Status MemoryPool::AllocateNew(Block& block) {
  void* data = nullptr;
  RETURN_IF_ERROR(block.kind == MemoryKind::kDevice
                      ? context_.Call(&Driver::cuMemAlloc_v2, &data, block.bytes)
                      : context_.Call(&Driver::cuMemHostAlloc, &data, block.bytes, 0));
  block.data = static_cast<std::byte*>(data);
  return absl::OkStatus();
}

void MemoryPool::FreeIdleBlocks() {
  for (const auto& [key, block] : std::exchange(idle_, {})) {
    context_.Try(
        block->kind == MemoryKind::kDevice ? &Driver::cuMemFree_v2 : &Driver::cuMemFreeHost,
        block->data);
  }
  held_bytes_ -= std::exchange(idle_bytes_, 0);
}

}  // namespace calibrant::cuda
