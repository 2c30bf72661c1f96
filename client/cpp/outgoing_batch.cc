#include "client/cpp/outgoing_batch.h"

#include <algorithm>
#include <utility>

#include "common/chunks.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// What a queued batch takes beside its encoded bytes.
constexpr int64_t kOverheadBytes = 1024;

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
  if (quantize->recipe) *batch.mutable_quantize()->mutable_recipe() = ToProto(*quantize->recipe);
}

}  // namespace

absl::StatusOr<OutgoingBatch> OutgoingBatch::Create(const std::string& name, TensorSource values,
                                                    const BatchOptions& options,
                                                    const QuantizeOptions* quantize) {
  OutgoingBatch out;
  v1::Batch& batch = *out.head_.add_batches();
  batch.set_name(name);
  WriteOptions(options, quantize, batch);
  RETURN_IF_ERROR(ValidateShape(values.shape));
  *batch.mutable_tensor() = TensorHead(values.dtype, values.shape);
  out.values_ = std::move(values);
  if (options.mask) {
    RETURN_IF_ERROR(Annotate(ValidateShape(options.mask->shape), "mask"));
    *batch.mutable_mask() = TensorHead(options.mask->dtype, options.mask->shape);
    out.mask_ = TensorSource::Of(*options.mask);
  }
  const auto head_bytes = static_cast<int64_t>(batch.ByteSizeLong());
  if (head_bytes > kMaxMessageBytes - 2 * kChunkBytes) {
    return InvalidArgument("its lengths and recipe take {} bytes, too many for one message",
                           head_bytes);
  }

  const int64_t mask_bytes = out.mask_ ? out.mask_->bytes() : 0;
  out.bytes_ = kOverheadBytes + head_bytes + mask_bytes + out.values_.bytes();
  if (mask_bytes + out.values_.bytes() <= kChunkBytes) {
    if (out.mask_)
      RETURN_IF_ERROR(ReadChunkData(*out.mask_, 0, *batch.mutable_mask()->mutable_data()));
    RETURN_IF_ERROR(ReadChunkData(out.values_, 0, *batch.mutable_tensor()->mutable_data()));
  } else {
    out.mask_chunks_ = CeilDiv(mask_bytes, kChunkBytes);
    out.value_chunks_ = CeilDiv(out.values_.bytes(), kChunkBytes);
    if (out.mask_chunks_ > 0) batch.mutable_mask()->set_more(true);
    batch.mutable_tensor()->set_more(out.value_chunks_ > 0);
  }
  return out;
}

absl::Status OutgoingBatch::Copy() {
  copied_chunks_.resize(message_count() - 1);
  for (int64_t i = 0; i < std::ssize(copied_chunks_); ++i)
    RETURN_IF_ERROR(ReadChunk(i, copied_chunks_[i]));
  values_.read = nullptr;
  mask_.reset();
  return absl::OkStatus();
}

void OutgoingBatch::set_sequence(int64_t sequence) {
  head_.mutable_batches(0)->set_sequence(sequence);
}

absl::StatusOr<const v1::StreamRequest*> OutgoingBatch::Message(int64_t index) {
  if (index == 0) return &head_;
  if (!copied_chunks_.empty()) return &copied_chunks_[index - 1];
  RETURN_IF_ERROR(ReadChunk(index - 1, scratch_));
  return &scratch_;
}

absl::Status OutgoingBatch::ReadChunk(int64_t index, v1::StreamRequest& message) const {
  const bool of_mask = index < mask_chunks_;
  const TensorSource& source = of_mask ? *mask_ : values_;
  const int64_t offset = (of_mask ? index : index - mask_chunks_) * kChunkBytes;
  message.mutable_chunk()->set_more(offset + kChunkBytes < source.bytes());
  return ReadChunkData(source, offset, *message.mutable_chunk()->mutable_data());
}

}  // namespace calibrant
