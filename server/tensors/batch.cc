#include "server/tensors/batch.h"

#include "kernels/base/status.h"
#include "kernels/ranges/range.h"

namespace calibrant {
namespace {

// Leaves room to count on from any step.
constexpr int64_t kMaxStep = int64_t{1} << 62;

absl::StatusOr<Settings> SettingsFor(const BatchHeader& header, const TensorRecord* record) {
  if (record == nullptr) return header.settings.value_or(Settings{.axis = header.axis});
  RETURN_IF_ERROR(record->settings.description.CheckAgrees(header.description));
  return header.settings ? Redeclare(*record, *header.settings) : record->settings;
}

// `settled_count` is the channel count that the batch must have, or 0.
absl::StatusOr<ChannelLayout> LayoutFor(const Shape& shape, int axis, int64_t settled_count) {
  ASSIGN_OR_RETURN(const ChannelLayout layout, LayoutAlong(axis, shape));
  if (ElementCount(shape) == 0) return ChannelLayout{};
  RETURN_IF_ERROR(CheckChannelCount(shape, axis, layout.channels, settled_count));
  return layout;
}

}  // namespace

absl::Status CheckStep(std::optional<int64_t> step) {
  if (!step || (*step >= 0 && *step <= kMaxStep)) return absl::OkStatus();
  return InvalidArgument("step must be 0 to 2^62, got {}", *step);
}

absl::StatusOr<BatchPlan> PlanBatch(const BatchHeader& header, const TensorRecord* record,
                                    const Limits& limits) {
  RETURN_IF_ERROR(CheckStep(header.step));
  if (header.quantize) RETURN_IF_ERROR(CheckQuantizable(header.dtype));
  BatchPlan plan;
  ASSIGN_OR_RETURN(plan.settings, SettingsFor(header, record));
  if (record == nullptr) RETURN_IF_ERROR(limits.CheckWindow(plan.settings.window));
  plan.recipe = ChooseRecipe(header.recipe, plan.settings);
  if (header.codes)
    RETURN_IF_ERROR((Quantization{plan.recipe, header.dtype, header.shape}.CheckEncodable()));

  const bool uses_name = header.observe || plan.recipe.NeedsStatistics();
  if (record == nullptr && uses_name && !header.observe) return NoSuchName();
  if (uses_name) RETURN_IF_ERROR(plan.settings.CheckBatchAxis(header.axis));
  const std::optional<int> axis = header.axis ? header.axis : plan.settings.axis;
  const bool per_channel = header.quantize && plan.recipe.IsPerChannel();
  if (header.quantize)
    RETURN_IF_ERROR((uses_name ? plan.settings : Settings{.axis = axis}).CheckServes(plan.recipe));
  if (!axis || (!header.observe && !per_channel)) return plan;

  const int64_t settled_count = record != nullptr && uses_name ? record->channel_count : 0;
  ASSIGN_OR_RETURN(plan.layout, LayoutFor(header.shape, *axis, settled_count));
  plan.axis = *axis;
  const int64_t count = ElementCount(header.shape) > 0 ? plan.layout.channels
                        : record != nullptr            ? record->channel_count
                                                       : 0;
  if (settled_count == 0) RETURN_IF_ERROR(limits.CheckChannels(count));
  RETURN_IF_ERROR(plan.recipe.CheckChannels(count));
  if (header.observe) RETURN_IF_ERROR(ChooseRecipe({}, plan.settings).CheckChannels(count));
  return plan;
}

bool GatherAlike(const BatchPlan& a, const BatchPlan& b) {
  const auto essentials = [](const BatchPlan& plan) {
    return std::tuple(plan.layout.channels, plan.layout.inner, plan.settings.histogram,
                      plan.settings.valid_range, plan.settings.keep_last);
  };
  return essentials(a) == essentials(b) && a.settings.HasSameTrials(b.settings);
}

Quantization QuantizationOf(const BatchHeader& header, const BatchPlan& plan, Stats& stats) {
  if (stats.range) stats.range = ForType(plan.recipe, *std::move(stats.range), header.dtype);
  const bool is_empty = ElementCount(header.shape) == 0;
  return {plan.recipe, header.dtype, header.shape, plan.axis,
          is_empty ? std::nullopt : stats.range};
}

absl::StatusOr<Settings> Redeclare(const TensorRecord& record, const Settings& wanted) {
  RETURN_IF_ERROR(record.settings.CheckTracksLike(wanted));
  if (wanted.recipe) RETURN_IF_ERROR(CheckRecipe(*wanted.recipe, record));
  Settings settings = record.settings;
  settings.Update(wanted);
  return settings;
}

absl::Status CheckRecipe(const Recipe& recipe, const TensorRecord& record) {
  RETURN_IF_ERROR(record.settings.CheckServes(recipe));
  return recipe.CheckChannels(record.channel_count);
}

}  // namespace calibrant
