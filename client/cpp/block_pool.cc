#include "client/cpp/block_pool.h"

#include <mutex>
#include <vector>

namespace calibrant {

struct BlockPool::Block {
  std::weak_ptr<Shelf> home;
  std::byte data[kBlockBytes];
};

struct BlockPool::Shelf {
  std::mutex mu;
  std::vector<std::unique_ptr<Block>> blocks;
};

BlockPool::BlockPool() : shelf_(std::make_shared<Shelf>()) {}

grpc::Slice BlockPool::Take(int64_t bytes) {
  if (bytes < kChunkBytes) return grpc::Slice(bytes);
  std::unique_ptr<Block> block;
  if (const std::lock_guard lock(shelf_->mu); !shelf_->blocks.empty()) {
    block = std::move(shelf_->blocks.back());
    shelf_->blocks.pop_back();
  }
  if (block == nullptr) block = std::make_unique_for_overwrite<Block>();
  block->home = shelf_;

  const auto give_back = [](void* released) {
    std::unique_ptr<Block> block(static_cast<Block*>(released));
    if (const auto shelf = block->home.lock()) {
      const std::lock_guard lock(shelf->mu);
      shelf->blocks.push_back(std::move(block));
    }
  };
  std::byte* data = block->data;
  return {data, static_cast<size_t>(bytes), give_back, block.release()};
}

void BlockPool::Trim() {
  const std::lock_guard lock(shelf_->mu);
  shelf_->blocks.clear();
}

}  // namespace calibrant
