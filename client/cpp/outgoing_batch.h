// A batch, as the bytes of the messages that carry it.
#pragma once

#include <grpcpp/support/slice.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calibrant/v1/stream.pb.h"
#include "client/cpp/block_pool.h"
#include "client/cpp/options.h"
#include "common/background_drain.h"
#include "common/chunks.h"
#include "common/tensor_source.h"

namespace calibrant {

// The start of a StreamRequest whose one batch has this sequence, and whose other
// fields are the `head_bytes` that follow. Such messages, joined, are one message.
std::string BatchPrefix(int64_t sequence, int64_t head_bytes);

// Values are copied once, straight into the memory that gRPC sends from, so they
// are framed here and not by protobuf. Reads the caller's tensor and mask until
// Copy has been called. Not thread-safe.
class OutgoingBatch {
 public:
  // `quantize` is null for a batch that is only observed.
  static absl::StatusOr<OutgoingBatch> Create(const std::string& name, TensorSource values,
                                              const BatchOptions& options,
                                              const QuantizeOptions* quantize);

  // A batch that carries the summary of a tensor of `shape`, made under `settings`.
  static OutgoingBatch OfSummary(const std::string& name, const Shape& shape,
                                 const BatchOptions& options, const Settings& settings,
                                 FutureSummary summary);

  const std::string& name() const { return name_; }
  bool is_summary() const { return is_summary_; }

  // Waits for a summary that is still on the GPU. Until then, and after an error, the batch has an
  // empty head and no chunks.
  absl::Status AwaitSummary();

  // The memory that a copy takes. For a summary it is an estimate.
  int64_t bytes() const { return bytes_; }

  // A Batch without its sequence. It has all the data, unless there are chunks.
  const grpc::Slice& head() const { return head_; }

  int64_t chunk_count() const { return mask_cutter_.chunk_count() + value_cutter_.chunk_count(); }

  // A whole StreamRequest.
  absl::StatusOr<grpc::Slice> Chunk(int64_t index, BlockPool& pool) const;

  // The size of the values that the server is to quantize. 0 for a batch that is only observed.
  int64_t quantized_bytes() const { return quantized_bytes_; }

  // For a batch that the server will refuse for its shape: a head without data or a mask, and the
  // whole StreamRequest that then ends the batch.
  grpc::Slice BareHead() const;
  static grpc::Slice EmptyLastChunk();

  // Reads all the data now, so that the caller's memory is no longer needed.
  absl::Status Copy(BlockPool& pool);

 private:
  OutgoingBatch() = default;

  struct AwaitedSummary {
    v1::Batch batch;  // Without the encoded summary.
    FutureSummary encoded;
  };

  std::string name_;
  bool is_summary_ = false;
  std::optional<AwaitedSummary> awaited_;
  TensorSource values_;  // Or the bytes of a summary that takes chunks.
  std::optional<TensorSource> mask_;
  int64_t bytes_ = 0;
  int64_t quantized_bytes_ = 0;
  ChunkCutter mask_cutter_;
  ChunkCutter value_cutter_;
  grpc::Slice head_;
  std::vector<grpc::Slice> copied_chunks_;
};

}  // namespace calibrant
