// Snapshots, and the result of comparing a tensor with one.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace calibrant {

// An immutable, tagged copy of a scope's committed state.
struct Snapshot {
  std::string scope;
  std::string tag;
  std::chrono::system_clock::time_point create_time;
  int64_t tensor_count = 0;
};

struct Comparison {
  std::string name;
  // The Kolmogorov-Smirnov distance, from 0 to 1, between the tensor's values in the snapshot and
  // its values since. For a tensor with a window, the current window stands for the values since.
  // Absent if either side has no histogram or no data.
  std::optional<double> drift;
  // Whether the histograms were too coarse, so that `drift` is an estimate from the means and the
  // standard deviations.
  bool from_moments = false;
};

}  // namespace calibrant
