// Short ways to make and read summaries.
#pragma once

#include <limits>
#include <map>
#include <vector>

#include "kernels/cpu/reference_backend.h"
#include "kernels/summary/digest.h"
#include "tests/support/status_matchers.h"

namespace calibrant {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInf = std::numeric_limits<float>::infinity();

inline Slice SliceOf(const std::vector<float>& values, ChannelLayout layout = {}) {
  return {DType::kFloat32, values.data(), std::ssize(values), 0, layout};
}

inline Summary SummaryOf(const std::vector<float>& values, ChannelLayout layout = {},
                         HistogramMode mode = HistogramMode::kTensor) {
  Summary summary = Summary::Empty(layout.channels, mode);
  EXPECT_OK(NewReferenceBackend()->Summarize(SliceOf(values, layout), {}, summary));
  return summary;
}

inline Digest DigestOf(const std::vector<float>& values, ChannelLayout layout = {}) {
  Digest digest;
  digest.Add(SummaryOf(values, layout), 1, {});
  return digest;
}

// From each non-empty bin's value to its count.
template <typename Count>
std::map<float, Count> BinsOf(const BasicHistogram<Count>& histogram) {
  std::map<float, Count> bins;
  histogram.ForEachBin([&](int bin, Count count) { bins[BinValue(bin)] = count; });
  return bins;
}

}  // namespace calibrant
