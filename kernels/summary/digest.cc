#include "kernels/summary/digest.h"

#include <algorithm>

namespace calibrant {
namespace {

// Weights stop short of zero, so that a channel whose only data is very old
// still has statistics.
constexpr double kLeastWeight = 1e-300;

WeightedMoments AsStep(const Moments& moments, Digest::Extremes extremes) {
  WeightedMoments step{static_cast<const Counts&>(moments)};
  if (moments.count == 0) return step;
  const bool hold_zero = extremes == Digest::Extremes::kAveraged;
  step.weight = static_cast<double>(moments.count);
  step.step_weight = 1;
  step.mean = moments.mean;
  step.variance = moments.m2 / step.weight;
  step.min = hold_zero ? std::min(moments.min, 0.0F) : moments.min;
  step.max = hold_zero ? std::max(moments.max, 0.0F) : moments.max;
  return step;
}

// The weighted mean of `a` and `b`, exact if they are equal or one weighs nothing.
double Blend(double a, double a_weight, double b, double b_weight) {
  const double total = a_weight + b_weight;
  return a_weight > b_weight ? a + (b - a) * (b_weight / total) : b + (a - b) * (a_weight / total);
}

void Merge(WeightedMoments& into, const WeightedMoments& from, double factor,
           Digest::Extremes extremes) {
  if (from.count > 0) {
    const double weight = std::max(from.weight * factor, kLeastWeight);
    const double step_weight = std::max(from.step_weight * factor, kLeastWeight);
    const double total = into.weight + weight;
    const double delta = from.mean - into.mean;
    into.variance = Blend(into.variance, into.weight, from.variance, weight) +
                    delta * delta * (into.weight / total) * (weight / total);
    into.mean = Blend(into.mean, into.weight, from.mean, weight);
    if (extremes == Digest::Extremes::kAveraged || into.count == 0) {
      into.min = Blend(into.min, into.step_weight, from.min, step_weight);
      into.max = Blend(into.max, into.step_weight, from.max, step_weight);
    } else {
      into.min = std::min(into.min, from.min);
      into.max = std::max(into.max, from.max);
    }
    into.weight = total;
    into.step_weight += step_weight;
  }
  into.Merge(from);
}

template <typename Histograms>
void MergeHistograms(std::vector<WeightedHistogram>& into, const Histograms& from, double weight) {
  into.resize(from.size());
  for (size_t i = 0; i < from.size(); ++i) into[i].Merge(from[i], weight);
}

}  // namespace

void Digest::Add(const Summary& step, double weight, Options options) {
  Merge(total, AsStep(step.Total(), options.extremes), weight, options.extremes);
  channels.resize(step.channels.size());
  for (size_t i = 0; i < channels.size(); ++i) {
    Merge(channels[i], AsStep(step.channels[i], options.extremes), weight, options.extremes);
  }
  MergeTrials(trials, step.trials, weight);
  if (options.histograms) MergeHistograms(histograms, step.histograms, weight);
}

void Digest::Add(const Digest& other, double weight, Options options) {
  if (other.channels.empty()) return;
  Merge(total, other.total, weight, options.extremes);
  channels.resize(other.channels.size());
  for (size_t i = 0; i < channels.size(); ++i) {
    Merge(channels[i], other.channels[i], weight, options.extremes);
  }
  MergeTrials(trials, other.trials, weight);
  if (options.histograms) MergeHistograms(histograms, other.histograms, weight);
}

WeightedHistogram Digest::TotalHistogram() const {
  WeightedHistogram sum;
  for (const WeightedHistogram& histogram : histograms) sum.Merge(histogram);
  return sum;
}

}  // namespace calibrant
