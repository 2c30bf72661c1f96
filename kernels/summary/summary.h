// All that is kept of a tensor's values.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/summary/histogram.h"
#include "kernels/summary/histogram_mode.h"
#include "kernels/summary/moments.h"
#include "kernels/summary/trial_sums.h"

namespace calibrant {

// A client's summary holds fewer values than this: more than any process sees.
inline constexpr int64_t kMaxSummaryValues = int64_t{1} << 53;

// Counts, extremes and histograms are bit-identical however the values were
// split, ordered and merged. The mean and the standard deviation s agree to
// 1e-6 s + 1e-12 |mean|.
struct Summary {
  std::vector<Moments> channels;      // One, for a tensor without a channel axis.
  std::vector<Histogram> histograms;  // None, one, or one for each channel.
  std::vector<TrialSums> trials;      // None, or one for each of the tensor's trials.

  static Summary Empty(int64_t channel_count, HistogramMode mode);

  // An empty summary of the same form.
  Summary EmptyLike() const;

  // With one channel, its histogram is the tensor's.
  HistogramMode histogram_mode() const {
    if (histograms.empty()) return HistogramMode::kNone;
    return histograms.size() == 1 ? HistogramMode::kTensor : HistogramMode::kChannel;
  }

  // Where a channel's values are binned. Null without histograms.
  Histogram* HistogramOf(int64_t channel) {
    if (histograms.empty()) return nullptr;
    return &histograms[histograms.size() == 1 ? 0 : channel];
  }

  // `other` must have the same form.
  void Merge(const Summary& other);

  // All channels as one.
  Moments Total() const;

  // Whether any value has come, counted or not.
  bool HasValues() const { return static_cast<Counts>(Total()) != Counts(); }

  // Whether some tensor could have given it. For summaries from outside.
  bool IsConsistent() const;

  bool operator==(const Summary&) const = default;
};

// Roughly what a Summary or a Digest takes in memory.
template <typename T>
int64_t BytesOf(const T& summary) {
  auto bytes = static_cast<int64_t>(summary.channels.size() * sizeof(summary.channels[0]));
  bytes += static_cast<int64_t>(summary.trials.size() * sizeof(TrialSums));
  for (const auto& histogram : summary.histograms) bytes += histogram.Bytes();
  return bytes;
}

}  // namespace calibrant
