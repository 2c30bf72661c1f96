#include "client/cpp/collector.h"

#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::Status Collector::Declare(std::string_view name, const Settings& settings) {
  return Annotate(Add(name, &settings, std::nullopt, [](const Accumulator&) { return Summary(); }),
                  TensorLabel(name));
}

absl::Status Collector::Observe(std::string_view name, const TensorView& tensor,
                                const BatchOptions& options) {
  const auto summarize = [&](const Accumulator& accumulator) -> absl::StatusOr<Summary> {
    if (options.step) return InvalidArgument("a collector is one step; give the step to Merge");
    return accumulator.Summarize({tensor,
                                  options.axis,
                                  options.mask,
                                  {.mask_axes = options.mask_axes,
                                   .lengths = options.lengths,
                                   .last_valid = options.last_valid}});
  };
  const Settings* declared = options.settings ? &*options.settings : nullptr;
  return Annotate(Add(name, declared, options.axis, summarize), TensorLabel(name));
}

absl::Status Collector::Merge(const Collector& other) {
  Collector sum = *this;
  for (const auto& each : other.entries_) {
    const Entry& entry = each.second;
    const auto summarize = [&](const Accumulator&) { return entry.accumulator.summary(); };
    RETURN_IF_ERROR(Annotate(sum.Add(entry.name, &entry.settings, std::nullopt, summarize),
                             TensorLabel(entry.name)));
  }
  *this = std::move(sum);
  return absl::OkStatus();
}

absl::Status Collector::Add(
    std::string_view name, const Settings* declared, std::optional<int> axis,
    const std::function<absl::StatusOr<Summary>(const Accumulator&)>& summarize) {
  RETURN_IF_ERROR(ValidateName(name));
  const auto found = entries_.find(KeyOf(name));
  const bool fresh = found == entries_.end();
  Settings settings = declared != nullptr ? *declared
                      : fresh             ? Settings{.axis = axis}
                                          : found->second.settings;
  RETURN_IF_ERROR(settings.Validate());
  Entry created = {std::string(name), settings, Accumulator(settings)};
  Entry& entry = fresh ? created : found->second;
  RETURN_IF_ERROR(entry.settings.CheckTracksLike(settings));

  ASSIGN_OR_RETURN(Summary summary, summarize(entry.accumulator));
  RETURN_IF_ERROR(entry.accumulator.Add(std::move(summary)));
  if (settings.recipe) entry.settings.recipe = std::move(settings.recipe);
  if (fresh) entries_.emplace(KeyOf(name), std::move(created));
  return absl::OkStatus();
}

}  // namespace calibrant
