// Quantizing a batch that the server holds, and the messages that carry the result.
#pragma once

#include <cstdint>
#include <deque>

#include "calibrant/v1/stream.pb.h"
#include "kernels/quantize/quantization.h"
#include "server/ingest/held_tensor.h"
#include "server/ingest/request_context.h"

namespace calibrant {

// What a client wants beside the quantized values.
struct AnswerForm {
  bool hand_typed = false;  // The values as a list of floats, if they fit one message.
  bool outliers = false;
  bool codes = false;

  // Whether the values must be in one piece to be quantized, which takes a copy.
  bool NeedsWhole(const Recipe& recipe) const { return outliers || codes || recipe.HasBlocks(); }

  // Returns about the most memory that the answer takes in addition to the values. It may be called
  // before the range is known.
  int64_t WorkingBytes(const Quantization& quantization) const;
};

// Returns the size of one outlier together with its index.
int64_t OutlierBytes(DType dtype, const Shape& shape);

// Marks an error as the server's fault. A device's error, or work that was cut short, is no reason
// to refuse a batch. Instead the stream ends, and the client sends the batch again.
absl::Status AsDeviceFault(const absl::Status& status);

// Quantizes `held`, and moves it into messages. The first message has `head`, and the others have
// the chunks of the values.
absl::StatusOr<std::deque<v1::StreamResponse>> AnswerWith(const RequestContext& context,
                                                          BatchPass& pass,
                                                          const Quantization& quantization,
                                                          AnswerForm form, v1::Quantized head,
                                                          HeldTensor& held);

}  // namespace calibrant
