// Keeps a survey of the store up to date, for the dashboard and the metrics.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/fleet/survey.h"
#include "server/store/store.h"

namespace calibrant {

// A survey lists every name's version, and assesses only those that have changed. It reads the
// store, so each replica sees the whole fleet.
class Surveyor {
 public:
  // Called after each piece of work, to rest in. False abandons the survey.
  using Pause = std::function<bool()>;

  // `tensor_metrics` is a shell pattern for Survey::with_metrics, or empty.
  Surveyor(Store& store, std::string tensor_metrics)
      : store_(store), tensor_metrics_(std::move(tensor_metrics)) {}

  // For one thread at a time. An error leaves the last survey in place.
  absl::Status Update(Time now, const Pause& pause);

  // Thread-safe, and never waits for an update.
  std::shared_ptr<const Survey> latest() const;

 private:
  using RowsByScope = std::map<std::string, ScopeView::Rows, std::less<>>;

  absl::StatusOr<RowsByScope> AssessAll(const Survey& last, const Survey& next, const Pause& pause);
  std::optional<double> RateOf(const SurveyedScope& scope, Time now);

  Store& store_;
  const std::string tensor_metrics_;
  std::map<std::string, std::deque<std::pair<Time, int64_t>>> value_counts_;  // Lately, by prefix.

  mutable std::mutex mu_;
  std::shared_ptr<const Survey> latest_ = std::make_shared<Survey>();
};

}  // namespace calibrant
