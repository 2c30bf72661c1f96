#include "server/state/outline.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/summary/window.h"

namespace calibrant {
namespace {

constexpr int64_t kPageBytes = Histogram::kPageBins * sizeof(int64_t) + 48;
constexpr int64_t kMapNodeBytes = 48;

// Bell-shaped data reaches one more binade of each sign each time that its count doubles.
int64_t PagedBytes(int64_t value_count) {
  const auto pages = 2 * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(value_count)));
  return kPageBytes * (3 + std::min(pages, value_count));
}

int64_t TailBytes(HistogramMode mode, int64_t channel_count, int64_t value_count) {
  const int64_t histograms = HistogramCount(mode, channel_count);
  return channel_count * int64_t{sizeof(WeightedMoments)} +
         (histograms == 0 ? 0 : histograms * PagedBytes(value_count / histograms));
}

}  // namespace

int64_t LikelySummaryBytes(HistogramMode mode, int64_t channel_count, int64_t value_count) {
  const int64_t histograms = HistogramCount(mode, channel_count);
  const int64_t each = histograms == 0 ? 0 : value_count / histograms;
  // A list has two bytes for each value, and room to double.
  const int64_t bins = each <= int64_t{Histogram::kMaxListed} ? 32 + 4 * each : PagedBytes(each);
  return channel_count * int64_t{sizeof(Moments)} +
         histograms * (int64_t{sizeof(Histogram)} + bins);
}

Outline::Outline(TensorRecord record, Time create_time, StepCounts steps, int64_t kept_token)
    : record_(std::move(record)),
      create_time_(create_time),
      steps_(std::move(steps)),
      counts_(steps_.tail),
      kept_token_(kept_token) {
  for (const auto& [step, counts] : steps_.open) counts_.Merge(counts);
}

Outline::Placement Outline::Apply(const Edit& edit) {
  if (edit.recipe) record_.settings.recipe = edit.recipe;
  record_.settings.description.Update(edit.description);
  if (!edit.HasValues()) return {};

  // A server refuses what does not fit. Only replicas that race can store it all the same.
  const bool fits = edit.total.total() <= kMaxWindowValues - counts_.total() &&
                    (record_.channel_count == 0 || record_.channel_count == edit.channel_count);
  const int64_t step = StepFor(edit.step);
  if (!fits || record_.settings.window.IsLate(step, steps_.open)) {
    ++record_.late_count;
    return {.late = true};
  }
  record_.channel_count = edit.channel_count;
  AddCounts(step, edit.total);
  if (step >= record_.last_step.value_or(0)) {
    record_.last_step = step;
    if (edit.kept_token != 0) kept_token_ = edit.kept_token;
  }
  return {step};
}

absl::Status Outline::CheckRoomFor(std::optional<int64_t> step, const Counts& added,
                                   int64_t channel_count, int64_t max_bytes) const {
  if (added.total() == 0) return absl::OkStatus();
  if (added.total() > kMaxWindowValues - counts_.total())
    return ResourceExhausted("it would have 2^62 values or more, which its counts cannot hold");

  // Most tensors would fit even if each step had all the values, and need no closer look.
  const HistogramMode mode = record_.settings.histogram;
  const int64_t all = counts_.count + added.count;
  const int64_t at_most = (std::ssize(steps_.open) + 2) * TailBytes(mode, channel_count, all);
  if (at_most <= max_bytes / 2) return absl::OkStatus();
  const int64_t bytes = After(step, added, channel_count).WindowBytes();
  if (bytes <= max_bytes) return absl::OkStatus();
  return ResourceExhausted(
      "its statistics would take {} MiB, and one tensor's may take {} MiB, a quarter of "
      "--max-memory-bytes; raise that, or track it with fewer histograms or a shorter window",
      (bytes >> 20) + 1, max_bytes >> 20);
}

bool Outline::WouldHaveData(std::optional<int64_t> step, const Counts& added) const {
  if (added.total() == 0 || record_.settings.window.IsLate(StepFor(step), steps_.open))
    return counts_.count > 0;
  // A step of nothing but NaN may push the last good one out.
  return added.count > 0 || After(step, added, record_.channel_count).counts_.count > 0;
}

int64_t Outline::WindowBytes() const {
  const HistogramMode mode = record_.settings.histogram;
  const int64_t channels = record_.channel_count;
  int64_t bytes = steps_.tail.total() > 0 ? TailBytes(mode, channels, steps_.tail.count) : 0;
  for (const auto& [step, counts] : steps_.open)
    bytes += LikelySummaryBytes(mode, channels, counts.count);
  return bytes;
}

int64_t Outline::Bytes() const {
  const Settings& settings = record_.settings;
  return std::ssize(record_.name) + settings.description.Bytes() +
         (settings.recipe ? 2 * int64_t{sizeof(float)} * std::ssize(settings.recipe->min) : 0) +
         std::ssize(settings.trials) * int64_t{sizeof(Recipe)} +
         std::ssize(steps_.open) * (kMapNodeBytes + int64_t{sizeof(Counts)});
}

int64_t Outline::StepFor(std::optional<int64_t> step) const {
  return step.value_or(record_.last_step.value_or(-1) + 1);
}

void Outline::AddCounts(int64_t step, const Counts& added) {
  const WindowSpec& window = record_.settings.window;
  steps_.open[window.SlotOf(step)].Merge(added);
  counts_.Merge(added);
  if (steps_.open.size() <= window.OpenSteps()) return;
  const Counts closed = steps_.open.extract(steps_.open.begin()).mapped();
  if (window.kind == WindowSpec::Kind::kDecay) return steps_.tail.Merge(closed);
  counts_.Merge({-closed.count, -closed.nan_count, -closed.inf_count, -closed.excluded_count});
}

Outline Outline::After(std::optional<int64_t> step, const Counts& added,
                       int64_t channel_count) const {
  Outline after = *this;
  after.Apply({.step = step, .total = {added}, .channel_count = channel_count});
  return after;
}

}  // namespace calibrant
