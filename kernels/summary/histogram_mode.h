// Which histograms a summary has.
#pragma once

#include <cstdint>
#include <string_view>

namespace calibrant {

// The numbers are those of the wire's HistogramMode.
enum class HistogramMode { kTensor = 1, kChannel, kNone };

constexpr int64_t HistogramCount(HistogramMode mode, int64_t channel_count) {
  if (mode == HistogramMode::kChannel) return channel_count;
  return mode == HistogramMode::kTensor ? 1 : 0;
}

constexpr std::string_view NameOf(HistogramMode mode) {
  if (mode == HistogramMode::kTensor) return "tensor";
  return mode == HistogramMode::kChannel ? "channel" : "none";
}

}  // namespace calibrant
