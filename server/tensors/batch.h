// A batch apart from its values, and the rules for accepting one.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/answers.h"
#include "common/trace.h"
#include "kernels/quantize/quantization.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"
#include "server/limits/limits.h"
#include "server/state/record.h"

namespace calibrant {

// All that is known of a batch before its values arrive. The name, shape, settings and recipe have
// each been validated, but not yet checked against the tensor.
struct BatchHeader {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  std::optional<int64_t> step;
  std::optional<int> axis;
  std::optional<Settings> settings;
  Description description;  // Includes the description in `settings`.
  bool observe = true;
  bool quantize = false;
  std::optional<Recipe> recipe;
  std::string snapshot;                  // The tag to take the range from. Only without `observe`.
  std::shared_ptr<const Labels> labels;  // The client's labels, or null if it has none.
  bool chunked = false;                  // It takes more than one message.
  // The batch's range must reflect all that any server had committed by this time.
  std::chrono::steady_clock::time_point sees_writes_before;
  bool codes = false;  // Whether the answer must include the packed codes.
};

// How to treat a batch's values.
struct BatchPlan {
  Settings settings;     // The tensor's settings, or those that it will be created with.
  ChannelLayout layout;  // Has one channel if the batch is empty, or if nothing needs channels.
  Recipe recipe;
  int axis = 0;  // The channel axis of `layout`, if it has one.
};

// Returns how to quantize the batch by the range in `stats`. It also adjusts the scales in `stats`
// to the batch's type.
Quantization QuantizationOf(const BatchHeader& header, const BatchPlan& plan, Stats& stats);

absl::Status CheckStep(std::optional<int64_t> step);

// Checks a batch against its tensor's `record`, which is null if the tensor does not exist. A
// missing tensor is NotFound only if the batch needs an existing one.
absl::StatusOr<BatchPlan> PlanBatch(const BatchHeader& header, const TensorRecord* record,
                                    const Limits& limits);

// Whether values that were gathered under one plan fit the other.
bool GatherAlike(const BatchPlan& a, const BatchPlan& b);

// The settings that `record` has once `wanted` is declared for it.
absl::StatusOr<Settings> Redeclare(const TensorRecord& record, const Settings& wanted);

// Checks that the tensor tracks all that the recipe needs.
absl::Status CheckRecipe(const Recipe& recipe, const TensorRecord& record);

}  // namespace calibrant
