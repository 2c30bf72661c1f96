#include "kernels/summary/window.h"

#include <cmath>
#include <utility>

namespace calibrant {
namespace {

// Below this, the tail's scale is multiplied into its counts, which would otherwise overflow.
constexpr double kLeastTailScale = 1e-100;

}  // namespace

using Kind = WindowSpec::Kind;

Window::Window(WindowSpec spec, Steps steps, Tail tail)
    : spec_(spec), open_(std::move(steps)), tail_(std::move(tail)), bytes_(BytesOf(tail_.digest)) {
  for (const auto& [step, summary] : open_) bytes_ += BytesOf(summary);
}

void Window::Add(int64_t step, const Summary& summary) {
  latest_.slot = spec_.SlotOf(step);
  const auto [entry, is_new] = open_.try_emplace(latest_.slot);
  if (is_new) bytes_ += BytesOf(entry->second = summary.EmptyLike());
  latest_.before = entry->second.channels;
  latest_.added.assign(summary.channels.size(), {});
  latest_.trials_before = entry->second.trials;
  latest_.trials_added.clear();
  Extend(summary);
  if (open_.size() > spec_.OpenSteps()) CloseOldestStep();
}

void Window::Extend(const Summary& summary) {
  Summary& step = open_.at(latest_.slot);
  bytes_ -= BytesOf(step);
  step.channels = latest_.before;
  for (size_t i = 0; i < step.channels.size(); ++i) {
    latest_.added[i].Merge(summary.channels[i]);
    step.channels[i].Merge(latest_.added[i]);
  }
  for (size_t i = 0; i < step.histograms.size(); ++i)
    step.histograms[i].Merge(summary.histograms[i]);
  MergeTrials(latest_.trials_added, summary.trials);
  MergeTrials(step.trials = latest_.trials_before, latest_.trials_added);
  bytes_ += BytesOf(step);
}

Digest Window::Read(bool with_histograms) const {
  Digest digest = {.extremes_bound_values = spec_.kind != Kind::kDecay};
  if (open_.empty()) return digest;
  const Digest::Options options = {
      spec_.kind == Kind::kDecay ? Digest::Extremes::kAveraged : Digest::Extremes::kOverall,
      /*histograms=*/false};
  const auto& [newest, newest_summary] = *open_.rbegin();
  digest.Add(tail_.digest, TailWeight(), options);
  for (const auto& [step, summary] : open_) digest.Add(summary, Weight(step, newest), options);
  if (with_histograms) digest.histograms.resize(newest_summary.histograms.size());
  for (int64_t i = 0; i < std::ssize(digest.histograms); ++i) AddHistogram(i, digest.histograms[i]);
  return digest;
}

void Window::AddHistogram(int64_t index, WeightedHistogram& sum) const {
  if (open_.empty()) return;
  // Whole counts add exactly in any order. Weighted ones are rounded for this histogram alone.
  WeightedHistogram own;
  WeightedHistogram& into = spec_.kind == Kind::kDecay ? own : sum;
  if (!tail_.digest.histograms.empty())
    into.Merge(tail_.digest.histograms[index], TailWeight() * tail_.histogram_scale);
  for (const auto& [step, summary] : open_)
    into.Merge(summary.histograms[index], Weight(step, open_.rbegin()->first));
  sum.Merge(own);
}

int64_t Window::Bytes() const {
  return bytes_ + static_cast<int64_t>(2 * latest_.before.size() * sizeof(Moments));
}

double Window::Weight(int64_t step, int64_t newest) const {
  return spec_.kind == Kind::kDecay ? std::pow(spec_.decay, static_cast<double>(newest - step)) : 1;
}

void Window::CloseOldestStep() {
  const auto closed = open_.extract(open_.begin());
  bytes_ -= BytesOf(closed.mapped());
  if (spec_.kind != Kind::kDecay) return;
  bytes_ -= BytesOf(tail_.digest);
  AddToTail(closed.mapped(), Weight(closed.key(), open_.begin()->first));
  bytes_ += BytesOf(tail_.digest);
}

// The tail becomes `weight` times the sum of itself and the closed step.
void Window::AddToTail(const Summary& closed, double weight) {
  const Digest::Options moments_alone = {Digest::Extremes::kAveraged, /*histograms=*/false};
  Digest aged = {.histograms = std::move(tail_.digest.histograms)};
  aged.Add(tail_.digest, weight, moments_alone);
  aged.Add(closed, weight, moments_alone);
  aged.histograms.resize(closed.histograms.size());
  for (size_t i = 0; i < closed.histograms.size(); ++i)
    aged.histograms[i].Merge(closed.histograms[i], 1 / tail_.histogram_scale);
  tail_ = {std::move(aged), tail_.histogram_scale * weight};

  if (tail_.histogram_scale >= kLeastTailScale) return;
  for (WeightedHistogram& histogram : tail_.digest.histograms) {
    const WeightedHistogram unscaled = std::exchange(histogram, {});
    histogram.Merge(unscaled, tail_.histogram_scale);
  }
  tail_.histogram_scale = 1;
}

}  // namespace calibrant
