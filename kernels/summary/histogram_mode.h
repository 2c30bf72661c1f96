// Which histograms a summary has.
#pragma once

#include <cstdint>

#include "kernels/base/enum_names.h"

namespace calibrant {

// The numbers are those of the wire's HistogramMode.
enum class HistogramMode { kTensor = 1, kChannel, kNone };

constexpr int64_t HistogramCount(HistogramMode mode, int64_t channel_count) {
  if (mode == HistogramMode::kChannel) return channel_count;
  return mode == HistogramMode::kTensor ? 1 : 0;
}

template <>
struct EnumNames<HistogramMode> {
  static constexpr std::pair<HistogramMode, std::string_view> kAll[] = {
      {HistogramMode::kTensor, "tensor"},
      {HistogramMode::kChannel, "channel"},
      {HistogramMode::kNone, "none"}};
};

}  // namespace calibrant
