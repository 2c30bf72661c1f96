#include "client/cpp/outgoing_batch.h"

#include <cstring>
#include <tuple>
#include <utility>

#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// What a queued batch takes beside its encoded bytes.
constexpr int64_t kOverheadBytes = 1024;

// Of a head without its data. With a chunk's worth of data it still fits a message.
constexpr int64_t kMaxHeadBytes = kMaxMessageBytes - kChunkBytes - kOverheadBytes;

// Of the values in a slice.
constexpr int64_t kAlignment = 64;

void WriteOptions(const BatchOptions& options, const QuantizeOptions* quantize, v1::Batch& batch) {
  if (options.step) batch.set_step(*options.step);
  if (options.axis) batch.set_axis(*options.axis);
  batch.mutable_mask_axes()->Add(options.mask_axes.begin(), options.mask_axes.end());
  batch.mutable_lengths()->Add(options.lengths.begin(), options.lengths.end());
  batch.set_last_valid(options.last_valid);
  if (options.settings) *batch.mutable_settings() = ToProto(*options.settings);
  if (quantize == nullptr) return;
  batch.mutable_quantize()->set_update(quantize->update && quantize->snapshot.empty());
  batch.mutable_quantize()->set_snapshot(Printable(quantize->snapshot));
  batch.mutable_quantize()->set_outliers(quantize->outliers);
  batch.mutable_quantize()->set_codes(quantize->codes);
  if (quantize->recipe) *batch.mutable_quantize()->mutable_recipe() = ToProto(*quantize->recipe);
}

void PutVarint(int64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// What precedes `bytes` of a field of bytes or of another message.
std::string FieldHeader(int number, int64_t bytes) {
  std::string header;
  PutVarint(number << 3 | 2, header);
  PutVarint(bytes, header);
  return header;
}

// A message's `fields`, and then the start of its field `number`, which holds
// `inner` and `bytes` that are still to come.
std::string Nested(std::string fields, int number, const std::string& inner, int64_t bytes) {
  return std::move(fields) + FieldHeader(number, std::ssize(inner) + bytes) + inner;
}

// `prefix`, and then `bytes` of `source` from `offset` on, in `room`, which has
// kAlignment bytes to spare.
absl::StatusOr<grpc::Slice> Fill(const grpc::Slice& room, const std::string& prefix,
                                 const TensorSource& source, int64_t offset, int64_t bytes) {
  auto* begin = reinterpret_cast<std::byte*>(const_cast<uint8_t*>(room.begin()));
  const size_t pad = -reinterpret_cast<uintptr_t>(begin + prefix.size()) % kAlignment;
  std::memcpy(begin + pad, prefix.data(), prefix.size());
  RETURN_IF_ERROR(source.read(offset, std::span(begin + pad + prefix.size(), bytes)));
  return room.sub(pad, pad + prefix.size() + bytes);
}

}  // namespace

std::string BatchPrefix(int64_t sequence, int64_t head_bytes) {
  std::string number;
  PutVarint(v1::Batch::kSequenceFieldNumber << 3, number);
  PutVarint(sequence, number);
  return Nested("", v1::StreamRequest::kBatchesFieldNumber, number, head_bytes);
}

absl::StatusOr<OutgoingBatch> OutgoingBatch::Create(const std::string& name, TensorSource values,
                                                    const BatchOptions& options,
                                                    const QuantizeOptions* quantize) {
  OutgoingBatch out;
  out.name_ = name;
  v1::Batch batch;
  batch.set_name(name);
  WriteOptions(options, quantize, batch);
  RETURN_IF_ERROR(ValidateShape(values.shape));
  v1::Tensor tensor = TensorHead(values.dtype, values.shape);
  out.values_ = std::move(values);
  if (options.mask) {
    RETURN_IF_ERROR(Annotate(ValidateShape(options.mask->shape), "mask"));
    *batch.mutable_mask() = TensorHead(options.mask->dtype, options.mask->shape);
    out.mask_ = TensorSource::Of(*options.mask);
  }
  const auto head_bytes = static_cast<int64_t>(batch.ByteSizeLong());
  if (head_bytes > kMaxHeadBytes) {
    return InvalidArgument("its lengths and recipe take {} bytes, too many for one message",
                           head_bytes);
  }

  const int64_t mask_bytes = out.mask_ ? out.mask_->bytes() : 0;
  out.bytes_ = kOverheadBytes + head_bytes + mask_bytes + out.values_.bytes();
  out.quantized_bytes_ = quantize != nullptr ? out.values_.bytes() : 0;
  out.mask_cutter_ = ChunkCutter(mask_bytes, out.values_.bytes());
  out.value_cutter_ = ChunkCutter(out.values_.bytes(), mask_bytes);
  if (out.chunk_count() > 0) {
    if (out.mask_cutter_.chunk_count() > 0) batch.mutable_mask()->set_more(true);
    tensor.set_more(out.value_cutter_.chunk_count() > 0);
    *batch.mutable_tensor() = std::move(tensor);
    out.head_ = grpc::Slice(batch.SerializeAsString());
    return out;
  }
  if (out.mask_)
    RETURN_IF_ERROR(ReadChunkData(*out.mask_, 0, *batch.mutable_mask()->mutable_data()));
  const int64_t bytes = out.values_.bytes();
  const std::string prefix =
      Nested(batch.SerializeAsString(), v1::Batch::kTensorFieldNumber,
             Nested(tensor.SerializeAsString(), v1::Tensor::kDataFieldNumber, "", bytes), bytes);
  ASSIGN_OR_RETURN(out.head_, Fill(grpc::Slice(kAlignment + prefix.size() + bytes), prefix,
                                   out.values_, 0, bytes));
  return out;
}

OutgoingBatch OutgoingBatch::OfSummary(const std::string& name, const Shape& shape,
                                       const BatchOptions& options, const Settings& settings,
                                       FutureSummary summary) {
  OutgoingBatch out;
  out.name_ = name;
  out.is_summary_ = true;
  v1::Batch& message = out.awaited_.emplace(AwaitedSummary{.encoded = std::move(summary)}).batch;
  message.set_name(name);
  WriteOptions({.step = options.step, .axis = options.axis, .settings = options.settings}, nullptr,
               message);
  v1::BatchSummary& head = *message.mutable_summary();
  head.mutable_shape()->Add(shape.begin(), shape.end());
  *head.mutable_settings() = ToProto(settings);
  head.mutable_settings()->clear_recipe();
  out.bytes_ = kOverheadBytes + static_cast<int64_t>(message.ByteSizeLong()) +
               UsualSummaryBytes(shape, options.axis, settings);
  return out;
}

absl::Status OutgoingBatch::AwaitSummary() {
  if (!awaited_) return absl::OkStatus();
  const FutureSummary summary = awaited_->encoded;
  RETURN_IF_ERROR(summary.get().status());
  const int64_t bytes = std::ssize(*summary.get());
  v1::Tensor& encoded = *awaited_->batch.mutable_summary()->mutable_encoded() =
      TensorHead(DType::kUint8, {bytes});
  value_cutter_ = ChunkCutter(bytes, static_cast<int64_t>(awaited_->batch.ByteSizeLong()));
  if (chunk_count() == 0) {
    encoded.set_data(*summary.get());
  } else {
    encoded.set_more(true);
    values_ = {DType::kUint8, {bytes}, [summary](int64_t offset, std::span<std::byte> out) {
                 std::memcpy(out.data(), summary.get()->data() + offset, out.size());
                 return absl::OkStatus();
               }};
  }
  head_ = grpc::Slice(std::exchange(awaited_, std::nullopt)->batch.SerializeAsString());
  return absl::OkStatus();
}

grpc::Slice OutgoingBatch::BareHead() const {
  v1::Batch batch;
  std::ignore = batch.ParseFromArray(head_.begin(), static_cast<int>(head_.size()));
  batch.clear_mask();
  batch.clear_mask_axes();
  batch.mutable_tensor()->clear_data();
  batch.mutable_tensor()->set_more(true);
  return {batch.SerializeAsString()};
}

grpc::Slice OutgoingBatch::EmptyLastChunk() {
  return {FieldHeader(v1::StreamRequest::kChunkFieldNumber, 0)};
}

absl::Status OutgoingBatch::Copy(BlockPool& pool) {
  std::vector<grpc::Slice> chunks(chunk_count());
  for (int64_t i = 0; i < chunk_count(); ++i) {
    ASSIGN_OR_RETURN(chunks[i], Chunk(i, pool));
  }
  copied_chunks_ = std::move(chunks);
  values_.read = nullptr;
  mask_.reset();
  return absl::OkStatus();
}

absl::StatusOr<grpc::Slice> OutgoingBatch::Chunk(int64_t index, BlockPool& pool) const {
  if (!copied_chunks_.empty()) return copied_chunks_[index];
  const int64_t mask_chunks = mask_cutter_.chunk_count();
  const bool of_mask = index < mask_chunks;
  const TensorSource& source = of_mask ? *mask_ : values_;
  const auto [offset, bytes, more] =
      of_mask ? mask_cutter_.chunk(index) : value_cutter_.chunk(index - mask_chunks);
  v1::Chunk chunk;
  chunk.set_more(more);
  const std::string prefix =
      Nested("", v1::StreamRequest::kChunkFieldNumber,
             Nested(chunk.SerializeAsString(), v1::Chunk::kDataFieldNumber, "", bytes), bytes);
  return Fill(pool.Take(kAlignment + std::ssize(prefix) + bytes), prefix, source, offset, bytes);
}

}  // namespace calibrant
