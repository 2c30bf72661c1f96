// A batch, cut into the messages that carry it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calibrant/v1/stream.pb.h"
#include "client/cpp/options.h"
#include "common/tensor_source.h"

namespace calibrant {

// Reads the caller's tensor and mask until Copy has been called. Not
// thread-safe.
class OutgoingBatch {
 public:
  // `quantize` is null for a batch that is only observed.
  static absl::StatusOr<OutgoingBatch> Create(const std::string& name, TensorSource values,
                                              const BatchOptions& options,
                                              const QuantizeOptions* quantize);

  // The memory that a copy takes.
  int64_t bytes() const { return bytes_; }
  int64_t message_count() const { return 1 + mask_chunks_ + value_chunks_; }

  // Reads all the data now, so that the caller's memory is no longer needed.
  absl::Status Copy();

  void set_sequence(int64_t sequence);

  // The message stays valid until the next call.
  absl::StatusOr<const v1::StreamRequest*> Message(int64_t index);

 private:
  OutgoingBatch() = default;

  absl::Status ReadChunk(int64_t index, v1::StreamRequest& message) const;

  TensorSource values_;
  std::optional<TensorSource> mask_;
  int64_t bytes_ = 0;
  int64_t mask_chunks_ = 0;
  int64_t value_chunks_ = 0;
  v1::StreamRequest head_;  // With all the data, if that fits a chunk.
  std::vector<v1::StreamRequest> copied_chunks_;
  v1::StreamRequest scratch_;
};

}  // namespace calibrant
