// What the dashboard compares a channel's or a step's greatest magnitude with.
#pragma once

#include <algorithm>
#include <vector>

namespace calibrant {

// Returns the lower median of the peaks that are above zero, or 1 if none is.
inline double UsualPeak(std::vector<double> peaks) {
  std::erase_if(peaks, [](double peak) { return !(peak > 0); });
  if (peaks.empty()) return 1;
  const auto middle = peaks.begin() + (std::ssize(peaks) - 1) / 2;
  std::ranges::nth_element(peaks, middle);
  return *middle;
}

}  // namespace calibrant
