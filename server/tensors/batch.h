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

// All that is known of a batch before its values. The name, shape, settings
// and recipe are each valid in themselves.
struct BatchHeader {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  std::optional<int64_t> step;
  std::optional<int> axis;
  std::optional<Settings> settings;
  Description description;  // With all that `settings` says of it.
  bool observe = true;
  bool quantize = false;
  std::optional<Recipe> recipe;
  std::string snapshot;                  // The tag to take the range from. Only without `observe`.
  std::shared_ptr<const Labels> labels;  // Its client's. Null for none.
  bool chunked = false;                  // It takes more than one message.
  // Its range holds all that any server had committed by then.
  std::chrono::steady_clock::time_point sees_writes_before;
  bool codes = false;  // Its answer is to have codes.
};

// How to treat a batch's values.
struct BatchPlan {
  Settings settings;     // The name's, or those that it will be created with.
  ChannelLayout layout;  // Of one channel if the batch is empty, or nothing needs more.
  Recipe recipe;
  int axis = 0;  // The layout's, if it was taken along one.
};

// How to quantize the batch by the range in `stats`, whose scales it fits to the batch's type.
Quantization QuantizationOf(const BatchHeader& header, const BatchPlan& plan, Stats& stats);

absl::Status CheckStep(std::optional<int64_t> step);

// Checks a batch against its name, which is null if it does not exist. A new
// name is NotFound only where the batch cannot do without it.
absl::StatusOr<BatchPlan> PlanBatch(const BatchHeader& header, const TensorRecord* record,
                                    const Limits& limits);

// Whether values that were gathered under one plan fit the other.
bool GatherAlike(const BatchPlan& a, const BatchPlan& b);

// The settings that `record` has once `wanted` is declared for it.
absl::StatusOr<Settings> Redeclare(const TensorRecord& record, const Settings& wanted);

// Checks that a name can serve a recipe.
absl::Status CheckRecipe(const Recipe& recipe, const TensorRecord& record);

}  // namespace calibrant
