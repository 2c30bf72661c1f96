// Memory for chunks, which comes back when gRPC has done with it.
#pragma once

#include <grpcpp/support/slice.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/chunks.h"

namespace calibrant {

// Fresh pages cost more than the copy into them, so blocks are reused. It holds
// no more of them than were once in use together. Thread-safe, and slices may
// outlive it.
class BlockPool {
 public:
  // A chunk, and room for its framing.
  static constexpr int64_t kBlockBytes = kChunkBytes + 128;

  BlockPool();

  // At most kBlockBytes, to be filled by the caller. Small slices are not pooled.
  grpc::Slice Take(int64_t bytes);

  // Frees the blocks that are not in use.
  void Trim();

 private:
  struct Shelf;
  struct Block;

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace calibrant
