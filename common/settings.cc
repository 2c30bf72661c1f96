#include "common/settings.h"

#include <algorithm>

#include "kernels/base/status.h"

namespace calibrant {

absl::Status CheckChannelCount(const Shape& shape, int axis, int64_t count, int64_t settled_count) {
  if (settled_count != 0 && count != settled_count) {
    return InvalidArgument("shape {} has {} channels on axis {}, and the tensor has {}",
                           ToString(shape), count, axis, settled_count);
  }

  return absl::OkStatus();
}

absl::Status Settings::Validate() const {
  RETURN_IF_ERROR(window.Validate());
  if (axis && (*axis < -kMaxRank || *axis >= kMaxRank)) {
    return InvalidArgument("axis must be {} to {}, got {}", -kMaxRank, kMaxRank - 1, *axis);
  }
  if (histogram == HistogramMode::kChannel && !axis) {
    return InvalidArgument("histogram=channel needs an axis");
  }
  if (valid_range && !(valid_range->min <= valid_range->max)) {
    return InvalidArgument("valid_range needs min <= max, got [{}, {}]", valid_range->min,
                           valid_range->max);
  }
  RETURN_IF_ERROR(description.Validate());
  if (trials.size() > kMaxTrials)
    return InvalidArgument("it has {} trials; at most {} are allowed", trials.size(), kMaxTrials);
  for (const Recipe& trial : trials) {
    absl::Status status = trial.Validate();
    status.Update(CheckServes(trial));
    if (trial.min.size() > 1)
      status.Update(InvalidArgument(
          "a trial cannot have a fixed range for each channel; give one min and one max"));
    RETURN_IF_ERROR(Annotate(status, fmt::format("trial {}", &trial - trials.data() + 1)));
  }
  if (!recipe) return absl::OkStatus();
  RETURN_IF_ERROR(recipe->Validate());
  return CheckServes(*recipe);
}

absl::Status Settings::CheckServes(const Recipe& wanted) const {
  const bool per_channel = wanted.IsPerChannel();
  if (per_channel && !axis) {
    return InvalidArgument(
        "a per_channel recipe needs a channel axis; declare the tensor with one{}",
        wanted.NeedsHistogram() ? ", and with histogram=channel" : "");
  }
  if (wanted.NeedsHistogram() &&
      (per_channel ? histogram != HistogramMode::kChannel : histogram == HistogramMode::kNone)) {
    return InvalidArgument("method {}{} needs a histogram; declare the tensor with histogram={}",
                           NameOf(wanted.method), per_channel ? " per channel" : "",
                           per_channel ? "channel" : "tensor");
  }
  return absl::OkStatus();
}

absl::Status Settings::CheckChannels(int64_t count) {
  if (count <= kMaxChannels) return absl::OkStatus();
  return ResourceExhausted("it has {} channels; at most {} are allowed", count, kMaxChannels);
}

absl::Status Settings::CheckBatchAxis(std::optional<int> batch_axis) const {
  if (axis || !batch_axis) return absl::OkStatus();
  return InvalidArgument(
      "the batch has axis {}, but the tensor was created without one; leave the axis out, or "
      "delete the tensor and declare it with an axis",
      *batch_axis);
}

absl::Status Settings::CheckTracksLike(Settings wanted) const {
  RETURN_IF_ERROR(description.CheckAgrees(wanted.description));
  wanted.recipe = recipe;
  wanted.description = description;
  if (HasSameTrials(wanted)) wanted.trials = trials;
  if (*this == wanted) return absl::OkStatus();
  return Conflict("it exists with {}, not {}", ToString(), wanted.ToString());
}

bool Settings::HasSameTrials(const Settings& other) const {
  return std::ranges::equal(trials, other.trials, {}, &Recipe::Canonical, &Recipe::Canonical);
}

void Settings::Update(const Settings& newer) {
  if (newer.recipe) recipe = newer.recipe;
  description.Update(newer.description);
}

std::string Settings::ToString() const {
  std::string text =
      fmt::format("axis={} window={} histogram={}", axis ? std::to_string(*axis) : "none",
                  window.ToString(), NameOf(histogram));
  if (valid_range) text += fmt::format(" valid_range=[{},{}]", valid_range->min, valid_range->max);
  if (keep_last) text += " keep_last";
  for (const Recipe& trial : trials) text += fmt::format(" trial=({})", trial.ToString());
  return text;
}

}  // namespace calibrant
