// The client's Observe calls, which choose between sending values and sending a summary.
#include <utility>

#include "client/cpp/calls.h"
#include "client/cpp/client.h"
#include "client/cpp/host_copy.h"
#include "common/background_drain.h"

namespace calibrant {
namespace {

absl::Status SendValues(Connection& connection, const std::string& name, TensorSource values,
                        const BatchOptions& options) {
  ASSIGN_OR_RETURN(OutgoingBatch batch,
                   OutgoingBatch::Create(name, std::move(values), options, nullptr));
  return connection.batches().Observe(std::move(batch));
}

absl::Status SendSummary(Connection& connection, const std::string& name, const Shape& shape,
                         const BatchOptions& options, const Settings& settings,
                         FutureSummary summary) {
  RETURN_IF_ERROR(connection.batches().Observe(
      OutgoingBatch::OfSummary(name, shape, options, settings, std::move(summary))));
  // A batch's own settings may yet be refused.
  if (!options.settings) connection.known_settings().Remember(name, settings);
  return absl::OkStatus();
}

// A batch that is wrong goes as values too, so that it is refused in one way wherever summaries are
// made: by the server, and at the next flush.
absl::Status ObserveOnHost(Connection& connection, const std::string& name,
                           const TensorView& tensor, const BatchOptions& options) {
  const auto send_values = [&] {
    return SendValues(connection, name, TensorSource::Of(tensor), options);
  };
  const Summarize where = connection.options().summarize;
  if (where == Summarize::kServer || !tensor.Validate().ok()) return send_values();
  if (where == Summarize::kAuto &&
      ElementCount(tensor.shape) * SizeOf(tensor.dtype) < kLeastSummarizedBytes) {
    return send_values();
  }
  const absl::StatusOr<Settings> settings = connection.known_settings().For(name, options);
  if (!settings.ok()) {
    RETURN_IF_ERROR(send_values());
    connection.known_settings().AskInBackground(name);
    return absl::OkStatus();
  }
  if (!settings->Validate().ok() ||
      (where == Summarize::kAuto &&
       !IsWorthSummarizing(tensor.shape, tensor.dtype, options.axis, *settings))) {
    return send_values();
  }
  Accumulator accumulator(*settings);
  absl::StatusOr<Summary> summary = accumulator.Summarize(ViewOf(tensor, options));
  if (!summary.ok() || !accumulator.Add(*std::move(summary)).ok()) return send_values();
  std::promise<absl::StatusOr<std::string>> encoded;
  encoded.set_value(accumulator.Encoded());
  return SendSummary(connection, name, tensor.shape, options, *settings, encoded.get_future());
}

absl::Status ObserveOnGpu(Connection& connection, const std::string& name, const CudaTensor& tensor,
                          const BatchOptions& options) {
  const auto by_host = [&] {
    return WithHostCopy(tensor, options, [&](const TensorView& copy, const BatchOptions& moved) {
      return ObserveOnHost(connection, name, copy, moved);
    });
  };
  if (connection.options().summarize == Summarize::kServer) return by_host();
  const CudaBatchView batch = {ViewOf(tensor.view, options), {{tensor}}};
  const absl::StatusOr<Settings> settings = connection.known_settings().For(name, options);
  if (settings.ok() && !settings->Validate().ok()) return by_host();
  absl::StatusOr<FutureSummary> summary = settings.ok()
                                              ? SummarizeInBackground(batch, *settings)
                                              : Unavailable("{}", MessageOf(settings.status()));
  if (summary.ok())
    return SendSummary(connection, name, tensor.view.shape, options, *settings,
                       *std::move(summary));
  if (absl::IsUnimplemented(summary.status())) return summary.status();
  if (absl::IsUnavailable(summary.status()))
    WarnOfHostCopy(name, MessageOf(summary.status()), connection.options().on_warning);
  RETURN_IF_ERROR(by_host());
  if (!settings.ok()) connection.known_settings().AskInBackground(name);
  return absl::OkStatus();
}

// Calls observe(full name), and names the tensor in its error.
template <typename Observe>
absl::Status WithFullName(std::string_view scope, std::string_view name, const Observe& observe) {
  ASSIGN_OR_RETURN(const std::string full_name, FullName(scope, name));
  const absl::Status status = observe(full_name);
  return status.ok() ? status : Annotate(status, TensorLabel(full_name));
}

}  // namespace

absl::Status Client::Observe(std::string_view name, const TensorView& tensor,
                             const BatchOptions& options) const {
  return WithFullName(scope_, name, [&](const std::string& full_name) {
    return ObserveOnHost(*connection_, full_name, tensor, options);
  });
}

absl::Status Client::Observe(std::string_view name, const CudaTensor& tensor,
                             const BatchOptions& options) const {
  return WithFullName(scope_, name, [&](const std::string& full_name) {
    return ObserveOnGpu(*connection_, full_name, tensor, options);
  });
}

absl::Status Client::Observe(std::string_view name, TensorSource tensor,
                             const BatchOptions& options) const {
  return WithFullName(scope_, name, [&](const std::string& full_name) {
    return SendValues(*connection_, full_name, std::move(tensor), options);
  });
}

}  // namespace calibrant
