// The summary that a batch carries in place of its values.
#pragma once

#include <cstdint>
#include <string>

#include "calibrant/v1/stream.pb.h"
#include "common/chunks.h"
#include "kernels/summary/summary.h"
#include "server/tensors/batch.h"

namespace calibrant {

// Decodes a summary from a client, and checks that some values could have given it. Empty `bytes`
// give a summary without channels. Returns ResourceExhausted if the summary would take more than
// `max_bytes` of memory.
absl::StatusOr<Summary> DecodeClientSummary(std::string_view bytes, int64_t max_bytes);

// Gathers the encoded bytes, and then trusts them no further than it can check them.
class SentSummary {
 public:
  // The summary may take `max_bytes` as it is sent, and as much again once it is decoded.
  static absl::StatusOr<SentSummary> Begin(v1::BatchSummary& sent, int64_t max_bytes);

  // The shape of the batch that was summarized.
  const Shape& shape() const { return shape_; }
  int64_t encoded_bytes() const { return encoded_.total_bytes(); }

  // Checks that the summary holds all that the tensor's settings would gather from the values.
  absl::Status CheckServes(const BatchHeader& header, const Settings& settings) const;

  // Takes the next bytes of the summary, beginning with the bytes in the batch's first message.
  absl::Status Add(const std::string& chunk, bool more);

  // The summary that the values would have given under `plan`.
  absl::StatusOr<Summary> Finish(const BatchHeader& header, const BatchPlan& plan) const;

 private:
  SentSummary(Shape shape, Settings made_under, ChunkCounter encoded, int64_t max_bytes);

  Shape shape_;
  Settings made_under_;
  ChunkCounter encoded_;
  int64_t max_bytes_;
  std::string bytes_;
};

}  // namespace calibrant
