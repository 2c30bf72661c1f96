// The statistics of a tensor. calibrant/v1/stats.proto defines each field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/settings.h"
#include "common/trace.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {

// The statistics by channel. Each vector has one entry for each channel, with the meaning that the
// field of that name has in Stats.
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

// The measured error of a trial, which is a recipe that is tried on each observed batch. The
// optional fields are absent while `count` is 0.
struct Trial {
  Recipe recipe;
  double count = 0;
  std::optional<double> sqnr_db;
  std::optional<double> mean_squared_error;
  std::optional<double> bits_per_value;
};

struct Stats {
  std::string name;   // The full name, spelled as when the tensor was created.
  int64_t count = 0;  // While it is 0, `mean`, `std`, `min` and `max` are NaN.
  double mean = 0;
  double std = 0;  // The population standard deviation.
  float min = 0;
  float max = 0;
  int64_t nan_count = 0;
  int64_t inf_count = 0;
  int64_t excluded_count = 0;  // Finite values outside valid_range.
  int64_t late_count = 0;      // Batches that came too late for the window.
  std::optional<int64_t> last_step;
  // Absent if the recipe needs data and there is none, or if the recipe has no range.
  std::optional<Range> range;
  std::optional<ChannelStats> channels;
  // What quantizing by the recipe would cost: the ratio of signal to quantization noise, and the
  // share of the values that would be clipped. Only Get and List estimate the cost, from the
  // histogram. A block recipe has the figure that its trial measured, or none.
  std::optional<double> sqnr_db;
  std::optional<double> clipped_fraction;
  Settings settings;
  Recipe recipe;                           // The recipe that gave `range`.
  std::optional<Bins> histogram;           // Present only if it was asked for.
  std::optional<Trace> trace;              // Present only if it was asked for.
  std::vector<Trial> trials;               // From Get and List: one for each of `settings.trials`.
  std::optional<double> estimated_damage;  // From `sqnr_db` and the description's sensitivity.
  std::vector<double> quantile_levels;     // The levels that were asked for, from 0 to 1.
  std::vector<double> quantiles;           // The value at each level. NaN while `count` is 0.
};

}  // namespace calibrant
