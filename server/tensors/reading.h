// A reading is a tensor's state at one moment. Ranges can be found from it without any lock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/summary/digest.h"
#include "server/tensors/loader.h"
#include "server/tensors/range_memo.h"

namespace calibrant {

// What a reading holds beside the tensor's moments.
struct ReadOptions {
  bool histograms = false;
  bool trace = false;
};

struct Reading {
  TensorRecord record;
  Digest digest;

  // A histogram for each channel would be too much to copy, so `digest` leaves them out. A
  // channel's histogram is the sum of that channel's histograms in these windows, which do not
  // change while the reading holds them.
  std::vector<std::shared_ptr<const Window>> channel_windows;

  std::shared_ptr<RangeMemo> memo = std::make_shared<RangeMemo>();
  std::optional<Range> known_range;  // Set in place of the histograms that would give it.
  std::optional<Trace> trace;
  Pace::Memory memory;
};

inline bool HasChannelHistograms(const TensorRecord& record) {
  return HistogramCount(record.settings.histogram, record.channel_count) > 1;
}

inline Reading ReadingOf(const Outline& outline, const std::shared_ptr<LeasedContents>& leased,
                         ReadOptions options) {
  const Window& window = leased->contents.window();
  const bool shares_window = options.histograms && HasChannelHistograms(outline.record());
  Reading reading = {outline.record(), window.Read(options.histograms && !shares_window)};
  if (shares_window) reading.channel_windows.emplace_back(leased, &window);
  if (options.trace) reading.trace = leased->contents.tracer().Read();
  return reading;
}

}  // namespace calibrant
