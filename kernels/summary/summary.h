// A summary is all that is kept of a tensor's values: moments, histograms and the sums of trials.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/summary/histogram.h"
#include "kernels/summary/histogram_mode.h"
#include "kernels/summary/moments.h"
#include "kernels/summary/trial_sums.h"

namespace calibrant {

// A client's summary must hold fewer values than this, which is more than any process sees.
inline constexpr int64_t kMaxSummaryValues = int64_t{1} << 53;

// Counts, extremes and histograms are bit-identical however the values were
// split, ordered and merged. The mean and the standard deviation s agree to
// 1e-6 s + 1e-12 |mean|.
struct Summary {
  std::vector<Moments> channels;      // One, for a tensor without a channel axis.
  std::vector<Histogram> histograms;  // None, one, or one for each channel.
  std::vector<TrialSums> trials;      // None, or one for each of the tensor's trials.

  static Summary Empty(int64_t channel_count, HistogramMode mode);

  // Returns an empty summary with the same numbers of channels and of histograms.
  Summary EmptyLike() const;

  // A summary with one channel and one histogram counts as HistogramMode::kTensor.
  HistogramMode histogram_mode() const {
    if (histograms.empty()) return HistogramMode::kNone;
    return histograms.size() == 1 ? HistogramMode::kTensor : HistogramMode::kChannel;
  }

  // Where a channel's values are binned. Null without histograms.
  Histogram* HistogramOf(int64_t channel) {
    if (histograms.empty()) return nullptr;
    return &histograms[histograms.size() == 1 ? 0 : channel];
  }

  // `other` must have the same numbers of channels and of histograms.
  void Merge(const Summary& other);

  // Returns the moments of all channels together.
  Moments Total() const;

  // Whether any value was added, even one that is NaN, infinite or excluded.
  bool HasValues() const { return static_cast<Counts>(Total()) != Counts(); }

  // Whether some values could have given this summary. Use it to check a summary from a client.
  bool IsConsistent() const;

  bool operator==(const Summary&) const = default;
};

// Returns roughly how many bytes of memory a Summary or a Digest takes.
template <typename T>
int64_t BytesOf(const T& summary) {
  auto bytes = static_cast<int64_t>(summary.channels.size() * sizeof(summary.channels[0]));
  bytes += static_cast<int64_t>(summary.trials.size() * sizeof(TrialSums));
  for (const auto& histogram : summary.histograms) bytes += histogram.Bytes();
  return bytes;
}

}  // namespace calibrant
