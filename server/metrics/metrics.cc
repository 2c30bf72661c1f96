#include "server/metrics/metrics.h"

#include <prometheus/text_serializer.h>

#include <utility>

#include "calibrant/v1/calibrant.pb.h"

namespace calibrant {
namespace {

using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::BuildHistogram;

prometheus::Histogram::BucketBoundaries SecondsBuckets() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10};
}

template <typename Builder>
auto& Family(Builder builder, prometheus::Registry& registry, const char* name, const char* help) {
  return builder.Name(std::string("calibrant_") + name).Help(help).Register(registry);
}

}  // namespace

void Metrics::Timer::Stop() {
  if (std::exchange(is_stopped_, true)) return;
  method_.duration.Observe(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count());
}

Metrics::Metrics(const std::string& device, const std::string& description)
    : errors_(
          Family(BuildCounter(), registry_, "errors_total", "Failed calls and refused batches.")),
      batches_(
          Family(BuildCounter(), registry_, "batches_total", "Batches received whole.").Add({})),
      refused_batches_(
          Family(BuildCounter(), registry_, "refused_batches_total", "Batches refused.").Add({})),
      received_bytes_(
          Family(BuildCounter(), registry_, "ingested_bytes_total", "Bytes read from streams.")
              .Add({})),
      sent_bytes_(Family(BuildCounter(), registry_, "sent_bytes_total", "Bytes written to streams.")
                      .Add({})),
      queued_bytes_(
          Family(BuildGauge(), registry_, "queue_bytes", "Bytes that wait for a worker.").Add({})),
      open_streams_(
          Family(BuildGauge(), registry_, "open_streams", "Open Observe and Quantize streams.")
              .Add({})),
      held_bytes_(Family(BuildGauge(), registry_, "held_bytes",
                         "Memory reserved for whole tensors, merges and replies.")
                      .Add({})),
      cache_bytes_(
          Family(BuildGauge(), registry_, "cache_bytes", "Memory of the tensors in the cache.")
              .Add({})),
      store_writable_(
          Family(BuildGauge(), registry_, "store_writable", "Whether this server can commit.")
              .Add({})),
      slow_calls_(Family(BuildGauge(), registry_, "slow_calls",
                         "Calls that are in a search, an export or a large read.")
                      .Add({})),
      folds_(Family(BuildCounter(), registry_, "folds_total",
                    "Tensors whose deltas were folded into a base.")
                 .Add({})),
      commits_(Family(BuildCounter(), registry_, "commits_total", "Group commits tried.").Add({})),
      commit_failures_(
          Family(BuildCounter(), registry_, "commit_failures_total", "Group commits that failed.")
              .Add({})),
      commit_duration_(
          Family(BuildHistogram(), registry_, "commit_duration_seconds", "Time in a group commit.")
              .Add({}, SecondsBuckets())) {
  Family(BuildGauge(), registry_, "device_info", "What runs the kernels.")
      .Add({{"device", device}, {"model", description}})
      .Set(1);
  auto& requests = Family(BuildCounter(), registry_, "requests_total", "Calls begun.");
  auto& durations = Family(BuildHistogram(), registry_, "request_duration_seconds",
                           "Time to handle a call, or one message of a stream.");
  const auto& service = *v1::GetRequest::descriptor()->file()->FindServiceByName("Calibrant");
  for (int i = 0; i < service.method_count(); ++i) {
    const std::string name(service.method(i)->name());
    const prometheus::Labels labels = {{"method", name}};
    methods_.emplace(name,
                     Method{name, requests.Add(labels), durations.Add(labels, SecondsBuckets())});
  }
}

Metrics::Method& Metrics::Called(std::string_view name) {
  Method& method = methods_.find(name)->second;
  method.requests.Increment();
  return method;
}

void Metrics::CountError(const Method& method, const absl::Status& status) {
  if (status.ok()) return;
  errors_.Add({{"method", method.name}, {"code", absl::StatusCodeToString(status.code())}})
      .Increment();
}

void Metrics::CountBatch(const Method& method, const absl::Status& verdict) {
  batches_.Increment();
  if (!verdict.ok()) refused_batches_.Increment();
  CountError(method, verdict);
}

void Metrics::CountCommit(const absl::Status& status, std::chrono::duration<double> duration) {
  commits_.Increment();
  if (!status.ok()) commit_failures_.Increment();
  commit_duration_.Observe(duration.count());
}

std::string Metrics::Serialize() const {
  return prometheus::TextSerializer().Serialize(registry_.Collect());
}

}  // namespace calibrant
