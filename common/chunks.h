// Tensors that travel as a Tensor message and Chunk messages.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "calibrant/v1/tensor.pb.h"
#include "common/tensor_source.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace calibrant {

// A multiple of every element's size, and well under gRPC's default limit.
inline constexpr int64_t kChunkBytes = 1 << 20;
inline constexpr int64_t kMaxMessageBytes = 4 << 20;

// What the SDKs accept. Only the statistics of over 65,536 channels pass kMaxMessageBytes.
inline constexpr int64_t kMaxReplyBytes = 128 << 20;

// A Tensor message without data.
v1::Tensor TensorHead(DType dtype, const Shape& shape);

// Reads up to a chunk of `source`, from `offset` on.
absl::Status ReadChunkData(const TensorSource& source, int64_t offset, std::string& out);

// Fails if `what` would hold more than the server's --max-tensor-bytes.
absl::Status CheckHoldable(std::string_view what, int64_t bytes, int64_t max_bytes);

// Decides how data travels: whole in the message that describes it, or else in chunks after that.
class ChunkCutter {
 public:
  struct Part {
    int64_t offset;
    int64_t bytes;
    bool more;  // Whether another part follows.
  };

  // The data stays whole if it and the message's `other_bytes` are within kChunkBytes together.
  explicit ChunkCutter(int64_t bytes = 0, int64_t other_bytes = 0);

  // 0 if the data stays whole.
  int64_t chunk_count() const { return chunk_count_; }

  Part chunk(int64_t index) const;

 private:
  int64_t bytes_;
  int64_t chunk_count_;
};

// Checks that the parts of a tensor add up to its shape.
class ChunkCounter {
 public:
  // Validates the head of `tensor`, and moves hand-typed `values` into `data`.
  static absl::StatusOr<ChunkCounter> Begin(v1::Tensor& tensor);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t total_bytes() const { return total_bytes_; }

  // Takes note of the next part, the head's own data first. Returns its offset.
  absl::StatusOr<int64_t> Add(const std::string& data, bool more);

 private:
  ChunkCounter(DType dtype, Shape shape);

  DType dtype_;
  Shape shape_;
  int64_t total_bytes_;
  int64_t received_bytes_ = 0;
};

}  // namespace calibrant
