#include "common/chunks.h"

#include <algorithm>
#include <utility>

#include "kernels/base/host_device.h"
#include "kernels/base/status.h"

namespace calibrant {

v1::Tensor TensorHead(DType dtype, const Shape& shape) {
  v1::Tensor tensor;
  tensor.set_dtype(static_cast<v1::DataType>(dtype));
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  return tensor;
}

absl::Status ReadChunkData(const TensorSource& source, int64_t offset, std::string& out) {
  out.resize(std::min(kChunkBytes, source.bytes() - offset));
  return source.read(offset, std::as_writable_bytes(std::span(out)));
}

absl::Status CheckHoldable(std::string_view what, int64_t bytes, int64_t max_bytes) {
  if (bytes <= max_bytes) return absl::OkStatus();
  return ResourceExhausted(
      "{} would hold {} bytes, and the server's --max-tensor-bytes is {} (at most half of "
      "--max-memory-bytes)",
      what, bytes, max_bytes);
}

ChunkCutter::ChunkCutter(int64_t bytes, int64_t other_bytes)
    : bytes_(bytes),
      chunk_count_(bytes + other_bytes <= kChunkBytes ? 0 : CeilDiv(bytes, kChunkBytes)) {}

ChunkCutter::Part ChunkCutter::chunk(int64_t index) const {
  const int64_t offset = index * kChunkBytes;
  return {offset, std::min(kChunkBytes, bytes_ - offset), index + 1 < chunk_count_};
}

absl::StatusOr<ChunkCounter> ChunkCounter::Begin(v1::Tensor& tensor) {
  if (!v1::DataType_IsValid(tensor.dtype())) {
    return InvalidArgument("dtype {} is unknown", static_cast<int>(tensor.dtype()));
  }
  const DType dtype = tensor.dtype() == v1::DATA_TYPE_UNSPECIFIED
                          ? DType::kFloat32
                          : static_cast<DType>(tensor.dtype());
  Shape shape(tensor.shape().begin(), tensor.shape().end());
  RETURN_IF_ERROR(ValidateShape(shape));

  if (const int count = tensor.values_size(); count > 0) {
    if (dtype != DType::kFloat32) {
      return InvalidArgument("values are for float32; send {} as data", NameOf(dtype));
    }
    if (!tensor.data().empty()) return InvalidArgument("it has both values and data");
    if (shape.empty() && count > 1) shape = {count};
    if (count != ElementCount(shape) && !tensor.more()) {
      return InvalidArgument("shape {} needs {} values, got {}", ToString(shape),
                             ElementCount(shape), count);
    }
    tensor.set_data(tensor.values().data(), count * sizeof(float));
    tensor.clear_values();
  }
  return ChunkCounter(dtype, std::move(shape));
}

ChunkCounter::ChunkCounter(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), total_bytes_(ElementCount(shape_) * SizeOf(dtype)) {}

absl::StatusOr<int64_t> ChunkCounter::Add(const std::string& data, bool more) {
  const int64_t offset = std::exchange(received_bytes_, received_bytes_ + std::ssize(data));
  if (more ? received_bytes_ > total_bytes_ : received_bytes_ != total_bytes_) {
    return InvalidArgument("shape {} of {} needs {} bytes, got {}{}", ToString(shape_),
                           NameOf(dtype_), total_bytes_, received_bytes_, more ? " or more" : "");
  }
  if (std::ssize(data) % SizeOf(dtype_) != 0) {
    return InvalidArgument("a chunk of {} bytes splits a {} value", data.size(), NameOf(dtype_));
  }
  return offset;
}

}  // namespace calibrant
