// Who sent a tensor's values, and when. calibrant/v1/trace.proto defines each field.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace calibrant {

using Time = std::chrono::system_clock::time_point;

// Labels are what a client says about itself, such as its job, host and rank. Clients with equal
// labels are one source.
using Labels = std::map<std::string, std::string>;

absl::Status ValidateLabels(const Labels& labels);

// Formats the labels as "host=a job=b".
std::string ToString(const Labels& labels);

// Who sent a batch or a merge, for which step, and when a server took it.
struct Origin {
  Labels labels;
  int64_t step = 0;
  Time time;
};

// The statistics of the values that arrived since the previous point of the history.
struct HistoryPoint {
  Time time;          // When the last batch arrived.
  int64_t step = 0;   // The step of the last batch.
  int64_t count = 0;  // While it is 0, `min`, `max`, `mean` and `std` mean nothing.
  int64_t non_finite_count = 0;
  float min = 0;
  float max = 0;
  float mean = 0;
  float std = 0;
};

// A trace covers the tensor's whole life, whatever its window is.
struct Trace {
  Time first_seen;
  std::optional<Time> last_seen;
  float min = 0;  // Meaningful only if `min_origin` is present.
  float max = 0;  // Meaningful only if `max_origin` is present.
  std::optional<Origin> min_origin;
  std::optional<Origin> max_origin;
  std::optional<Origin> non_finite_origin;  // Who sent the first NaN or infinity.
  std::vector<HistoryPoint> history;        // Oldest first.
};

}  // namespace calibrant
