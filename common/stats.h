// What is known of a name. calibrant/v1/stats.proto defines each field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/settings.h"
#include "common/trace.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {

// Stats' fields of the same names, with one entry for each channel.
struct ChannelStats {
  std::vector<int64_t> count;
  std::vector<double> mean;
  std::vector<double> std;
  std::vector<float> min;
  std::vector<float> max;
  std::vector<int64_t> nan_count;
  std::vector<int64_t> inf_count;
  std::vector<int64_t> excluded_count;
};

// A histogram's non-empty bins, in ascending order.
struct Bins {
  std::vector<float> values;
  std::vector<double> counts;
};

// The measured error of one of a name's trials. The figures are none while `count` is 0.
struct Trial {
  Recipe recipe;
  double count = 0;
  std::optional<double> sqnr_db;
  std::optional<double> mean_squared_error;
  std::optional<double> bits_per_value;
};

struct Stats {
  std::string name;   // In full, spelled as when it was created.
  int64_t count = 0;  // While it is 0, the next four are NaN.
  double mean = 0;
  double std = 0;  // Of the population.
  float min = 0;
  float max = 0;
  int64_t nan_count = 0;
  int64_t inf_count = 0;
  int64_t excluded_count = 0;  // Finite values outside valid_range.
  int64_t late_count = 0;      // Batches that came too late for the window.
  std::optional<int64_t> last_step;
  std::optional<Range> range;  // None while the recipe lacks data, or if it has no range.
  std::optional<ChannelStats> channels;
  // What the recipe would cost. Only Get and List estimate it, from the histogram. A block recipe
  // has the figure of its trial, or none.
  std::optional<double> sqnr_db;
  std::optional<double> clipped_fraction;
  Settings settings;
  Recipe recipe;                           // The one that gave `range`.
  std::optional<Bins> histogram;           // When asked for.
  std::optional<Trace> trace;              // Likewise.
  std::vector<Trial> trials;               // From Get and List, one for each in `settings`.
  std::optional<double> estimated_damage;  // From `sqnr_db` and the description's sensitivity.
  std::vector<double> quantile_levels;     // Those that were asked for, from 0 to 1.
  std::vector<double> quantiles;           // The value at each. NaN while `count` is 0.
};

}  // namespace calibrant
