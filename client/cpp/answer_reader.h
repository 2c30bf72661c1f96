// Puts together the answers to batches that were quantized, and gives them to their callers.
#pragma once

#include <optional>
#include <string>

#include "client/cpp/resend_state.h"
#include "common/assembler.h"

namespace calibrant {

// For the replies of one stream, on the thread that reads them. Values go to the caller's sink as
// they arrive.
class AnswerReader {
 public:
  explicit AnswerReader(ResendState& state) : state_(state) {}

  // Takes the part of an answer that `reply` has, if any. An error means that the server has broken
  // the protocol. It takes the state's lock, and leaves waking the callers to its own caller.
  absl::Status Read(v1::StreamResponse& reply);

 private:
  // An answer whose chunks are arriving.
  struct Answer {
    ResendQueue::EntryPtr entry;  // Null if it was withdrawn and has left the queue.
    absl::StatusOr<Stats> stats;  // Or the error of the caller's sink.
    ChunkCounter values;
    bool values_open;
    TensorAssembler extras;  // The outliers and the codes, whose chunks follow the values'.
    bool has_outliers = false;
    bool has_codes = false;
    std::optional<float> global_scale;
  };

  absl::Status Begin(v1::Quantized& quantized);
  static absl::Status AddValues(Answer& answer, const std::string& data, bool more);
  void Deliver(Answer& answer);

  ResendState& state_;
  std::optional<Answer> answer_;
};

}  // namespace calibrant
