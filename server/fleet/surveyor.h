// Keeps a survey of the store up to date, for the dashboard and the metrics.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "server/fleet/survey.h"

namespace calibrant {

// Each survey asks the store which tensors have changed since the previous survey, and assesses
// only the changed tensors. After a delete or a restore it lists all the tensors. Surveys read the
// store, so each replica sees the whole fleet.
class Surveyor {
 public:
  struct Options {
    std::string tensor_metrics;  // A shell pattern for Survey::with_metrics, or empty.
    int64_t max_bytes = int64_t{1} << 30;
    int64_t max_sources = kNoLimit;
  };

  // Called after each piece of work, and may sleep. Returning false abandons the survey.
  using Pause = std::function<bool()>;

  Surveyor(const Loader& loader, Options options) : loader_(loader), options_(std::move(options)) {}

  // For one thread at a time. An error leaves the last survey in place.
  absl::Status Update(Time now, const Pause& pause, Pace& pace);

  // Thread-safe, and never waits for an update.
  std::shared_ptr<const Survey> latest() const;

 private:
  absl::StatusOr<std::map<std::string, std::vector<Source>>> ReadSources(Survey& next) const;
  std::optional<double> RateOf(const SurveyedScope& scope, Time now);

  const Loader& loader_;
  const Options options_;
  std::optional<StoreClock> surveyed_through_;
  std::map<std::string, std::deque<std::pair<Time, int64_t>>> value_counts_;  // Lately, by prefix.

  mutable std::mutex mu_;
  std::shared_ptr<const Survey> latest_ ABSL_GUARDED_BY(mu_) = std::make_shared<Survey>();
};

}  // namespace calibrant
