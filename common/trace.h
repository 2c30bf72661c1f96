// Who sent a name's values, and when. calibrant/v1/trace.proto defines each field.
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

// What a client says of itself, such as job, host and rank.
using Labels = std::map<std::string, std::string>;

absl::Status ValidateLabels(const Labels& labels);

// As "host=a job=b".
std::string ToString(const Labels& labels);

struct Origin {
  Labels labels;
  int64_t step = 0;
  Time time;
};

// The values since the point before.
struct HistoryPoint {
  Time time;          // Of the last batch.
  int64_t step = 0;   // Likewise.
  int64_t count = 0;  // While it is 0, the last four mean nothing.
  int64_t non_finite_count = 0;
  float min = 0;
  float max = 0;
  float mean = 0;
  float std = 0;
};

// Of all time, whatever the name's window.
struct Trace {
  Time first_seen;
  std::optional<Time> last_seen;
  float min = 0;  // If it has an origin.
  float max = 0;
  std::optional<Origin> min_origin;
  std::optional<Origin> max_origin;
  std::optional<Origin> non_finite_origin;  // Of the first such value.
  std::vector<HistoryPoint> history;        // Oldest first.
};

}  // namespace calibrant
