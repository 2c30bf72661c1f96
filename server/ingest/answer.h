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

  // About the most memory that the answer takes beside the values. It does not need the range.
  int64_t WorkingBytes(const Quantization& quantization) const;
};

// Of one outlier and its index.
int64_t OutlierBytes(DType dtype, const Shape& shape);

// The batch is not to blame for a device's error, or for work that was cut short. So it is not
// refused: its stream ends, and its writer keeps it to send again.
absl::Status AsDeviceFault(const absl::Status& status);

// Quantizes `held`, and moves it into messages. The first has `head`, and the others its chunks.
absl::StatusOr<std::deque<v1::StreamResponse>> AnswerWith(const RequestContext& context,
                                                          BatchPass& pass,
                                                          const Quantization& quantization,
                                                          AnswerForm form, v1::Quantized head,
                                                          HeldTensor& held);

}  // namespace calibrant
