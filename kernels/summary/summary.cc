#include "kernels/summary/summary.h"

namespace calibrant {

Summary Summary::Empty(int64_t channel_count, HistogramMode mode) {
  return {std::vector<Moments>(channel_count),
          std::vector<Histogram>(HistogramCount(mode, channel_count))};
}

Summary Summary::EmptyLike() const {
  return {std::vector<Moments>(channels.size()), std::vector<Histogram>(histograms.size())};
}

void Summary::Merge(const Summary& other) {
  for (size_t i = 0; i < channels.size(); ++i) channels[i].Merge(other.channels[i]);
  for (size_t i = 0; i < histograms.size(); ++i) histograms[i].Merge(other.histograms[i]);
}

Moments Summary::Total() const {
  Moments total;
  for (const Moments& channel : channels) total.Merge(channel);
  return total;
}

}  // namespace calibrant
