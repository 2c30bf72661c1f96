// The server's Prometheus metrics. docs/operations.md lists them.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace calibrant {

// No label holds a client's text, so each has a bounded set of values.
// Thread-safe.
class Metrics {
 public:
  // The series of one RPC.
  struct Method {
    std::string name;
    prometheus::Counter& requests;
    prometheus::Histogram& duration;
  };

  // Records the time until it is stopped, or destroyed, as a request's duration.
  class Timer {
   public:
    explicit Timer(Method& method) : method_(method) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { Stop(); }

    void Stop();

   private:
    Method& method_;
    bool is_stopped_ = false;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  Metrics(const std::string& device, const std::string& description);

  // Counts a call of a served RPC.
  Method& Called(std::string_view name);

  // These count nothing as an error if the status is OK.
  void CountError(const Method& method, const absl::Status& status);
  void CountBatch(const Method& method, const absl::Status& verdict);
  void CountCommit(const absl::Status& status, std::chrono::duration<double> duration);

  prometheus::Counter& received_bytes() { return received_bytes_; }
  prometheus::Counter& sent_bytes() { return sent_bytes_; }
  prometheus::Gauge& queued_bytes() { return queued_bytes_; }
  prometheus::Gauge& open_streams() { return open_streams_; }
  prometheus::Gauge& held_bytes() { return held_bytes_; }
  prometheus::Gauge& cache_bytes() { return cache_bytes_; }
  prometheus::Gauge& store_writable() { return store_writable_; }
  prometheus::Gauge& slow_calls() { return slow_calls_; }
  prometheus::Counter& folds() { return folds_; }

  // In the text exposition format.
  std::string Serialize() const;

 private:
  prometheus::Registry registry_;
  std::map<std::string, Method, std::less<>> methods_;
  prometheus::Family<prometheus::Counter>& errors_;
  prometheus::Counter& batches_;
  prometheus::Counter& refused_batches_;
  prometheus::Counter& received_bytes_;
  prometheus::Counter& sent_bytes_;
  prometheus::Gauge& queued_bytes_;
  prometheus::Gauge& open_streams_;
  prometheus::Gauge& held_bytes_;
  prometheus::Gauge& cache_bytes_;
  prometheus::Gauge& store_writable_;
  prometheus::Gauge& slow_calls_;
  prometheus::Counter& folds_;
  prometheus::Counter& commits_;
  prometheus::Counter& commit_failures_;
  prometheus::Histogram& commit_duration_;
};

}  // namespace calibrant
