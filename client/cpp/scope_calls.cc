// The client's calls on its whole scope.
#include "client/cpp/calls.h"
#include "client/cpp/client.h"
#include "common/protos.h"

namespace calibrant {
namespace {

template <typename Request>
absl::StatusOr<Request> ForScope(const std::string& scope) {
  RETURN_IF_ERROR(PrefixOf(scope).status());
  Request request;
  request.set_scope(scope);
  return request;
}

template <typename Request>
absl::StatusOr<Request> ForTag(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(Request request, ForScope<Request>(scope));
  RETURN_IF_ERROR(Annotate(ValidateTag(tag), "snapshot " + Printable(tag)));
  request.set_tag(tag);
  return request;
}

// Small summaries share a message. `packed_bytes` is the size of those in the last one.
absl::Status PutSummary(const Collector::Entry& entry, std::deque<v1::MergeRequest>& requests,
                        int64_t& packed_bytes) {
  if (packed_bytes >= kChunkBytes || requests.back().has_chunk()) {
    requests.emplace_back();
    packed_bytes = 0;
  }
  v1::NamedSummary& named = *requests.back().add_summaries();
  named.set_name(entry.name);
  *named.mutable_settings() = ToProto(entry.settings);
  const std::string data = entry.accumulator.Encoded();
  RETURN_IF_ERROR(PutData(TensorSource::Of({DType::kUint8, data.data(), {std::ssize(data)}}),
                          static_cast<int64_t>(named.ByteSizeLong()), named, requests));
  packed_bytes += static_cast<int64_t>(named.ByteSizeLong());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> Client::Merge(const Collector& collector, const MergeOptions& options) const {
  RETURN_IF_ERROR(collector.Collect());
  std::deque<v1::MergeRequest> requests(1);
  v1::MergeRequest& first = requests.front();
  ASSIGN_OR_RETURN(first, ForScope<v1::MergeRequest>(scope_));
  if (!options.key.empty()) RETURN_IF_ERROR(Annotate(ValidateTag(options.key), "the merge's key"));
  first.set_key(options.key);
  if (options.step) first.set_step(*options.step);
  const Labels& labels = connection_->options().labels;
  first.mutable_labels()->insert(labels.begin(), labels.end());
  first.set_request_id(RandomId());
  first.set_summary_count(std::ssize(collector.entries()));
  int64_t packed_bytes = 0;
  for (const auto& [key, entry] : collector.entries())
    RETURN_IF_ERROR(PutSummary(entry, requests, packed_bytes));

  v1::MergeResponse response;
  RETURN_IF_ERROR(connection_->Call(Retry::kYes, [&](Stub& stub, grpc::ClientContext& context) {
    const auto call = stub.Merge(&context, &response);
    WriteAll(*call, requests);
    return call->Finish();
  }));
  for (const std::string& name : response.late_names()) connection_->ledger().NoteLate(name);
  return response.merged();
}

absl::StatusOr<std::vector<Stats>> Client::List(const ListOptions& options) const {
  ASSIGN_OR_RETURN(auto request, ForScope<v1::ListRequest>(scope_));
  if (options.recipe) *request.mutable_recipe() = ToProto(*options.recipe);
  request.set_snapshot(Printable(options.snapshot));
  RETURN_IF_ERROR(Annotate(ValidateText(options.match), "match"));
  request.set_match(options.match);
  request.mutable_quantiles()->Add(options.quantiles.begin(), options.quantiles.end());
  const size_t prefix_size = JoinName(scope_, "").size();
  std::vector<Stats> all;
  RETURN_IF_ERROR(CallPaged(*connection_, &Stub::List, request,
                            [&](const v1::ListResponse& page) -> absl::Status {
                              for (const v1::Stats& stats : page.tensors()) {
                                // Release 041b711 overlooks the pattern.
                                if (!Matches(stats.name().substr(prefix_size), options.match))
                                  continue;
                                ASSIGN_OR_RETURN(all.emplace_back(), StatsFor(request, stats));
                              }
                              return absl::OkStatus();
                            }));
  return all;
}

absl::StatusOr<std::vector<Incident>> Client::Incidents() const {
  ASSIGN_OR_RETURN(const auto request, ForScope<v1::ListIncidentsRequest>(scope_));
  std::vector<Incident> all;
  RETURN_IF_ERROR(CallPaged(*connection_, &Stub::ListIncidents, request,
                            [&](const v1::ListIncidentsResponse& page) -> absl::Status {
                              for (const v1::Incident& incident : page.incidents()) {
                                ASSIGN_OR_RETURN(all.emplace_back(), FromProto(incident));
                              }
                              return absl::OkStatus();
                            }));
  return all;
}

absl::StatusOr<Snapshot> Client::CreateSnapshot(const std::string& tag) const {
  ASSIGN_OR_RETURN(const auto request, ForTag<v1::CreateSnapshotRequest>(scope_, tag));
  ASSIGN_OR_RETURN(const v1::Snapshot snapshot,
                   CallUnary(*connection_, Retry::kNo, &Stub::CreateSnapshot, request));
  return FromProto(snapshot);
}

absl::StatusOr<std::vector<Snapshot>> Client::Snapshots() const {
  ASSIGN_OR_RETURN(const auto request, ForScope<v1::ListSnapshotsRequest>(scope_));
  std::vector<Snapshot> all;
  RETURN_IF_ERROR(CallPaged(*connection_, &Stub::ListSnapshots, request,
                            [&](const v1::ListSnapshotsResponse& page) {
                              for (const v1::Snapshot& snapshot : page.snapshots())
                                all.push_back(FromProto(snapshot));
                              return absl::OkStatus();
                            }));
  return all;
}

absl::Status Client::DeleteSnapshot(const std::string& tag) const {
  ASSIGN_OR_RETURN(const auto request, ForTag<v1::DeleteSnapshotRequest>(scope_, tag));
  return CallUnary(*connection_, Retry::kNo, &Stub::DeleteSnapshot, request).status();
}

absl::StatusOr<int64_t> Client::Restore(const std::string& tag) const {
  ASSIGN_OR_RETURN(const auto request, ForTag<v1::RestoreRequest>(scope_, tag));
  const auto response = CallUnary(*connection_, Retry::kNo, &Stub::Restore, request);
  connection_->known_settings().ForgetAll();
  RETURN_IF_ERROR(response.status());
  return response->tensor_count();
}

absl::StatusOr<std::vector<Comparison>> Client::Compare(const std::string& tag) const {
  ASSIGN_OR_RETURN(const auto request, ForTag<v1::CompareRequest>(scope_, tag));
  std::vector<Comparison> all;
  RETURN_IF_ERROR(
      CallPaged(*connection_, &Stub::Compare, request, [&](const v1::CompareResponse& page) {
        for (const auto& each : page.comparisons()) {
          all.push_back({each.name(), each.has_drift() ? std::optional(each.drift()) : std::nullopt,
                         each.from_moments()});
        }
        return absl::OkStatus();
      }));
  return all;
}

absl::StatusOr<Exported> Client::Export(ExportFormat format, const ExportOptions& options) const {
  ASSIGN_OR_RETURN(auto request, ForScope<v1::ExportRequest>(scope_));
  request.set_format(static_cast<v1::ExportRequest::Format>(format));
  if (options.recipe) *request.mutable_recipe() = ToProto(*options.recipe);
  request.set_snapshot(Printable(options.snapshot));
  for (const auto& [from, to] : options.rename) {
    for (const std::string& name : {from, to})
      RETURN_IF_ERROR(Annotate(FullName("", name).status(), "rename"));
    (*request.mutable_rename())[from] = to;
  }
  if (options.skip_missing) request.set_missing(v1::ExportRequest::MISSING_SKIP);
  if (options.levels) request.set_levels(static_cast<v1::ExportRequest::Levels>(*options.levels));
  request.set_tensorrt_version(Printable(options.tensorrt_version));
  const auto start = [&](Stub& stub, grpc::ClientContext& context) {
    return stub.Export(&context, request);
  };
  ASSIGN_OR_RETURN(const auto replies, CallStreaming<v1::ExportResponse>(*connection_, start));
  Exported file;
  for (const v1::ExportResponse& reply : replies) {
    file.data += reply.data();
    file.skipped_names.insert(file.skipped_names.end(), reply.skipped_names().begin(),
                              reply.skipped_names().end());
    file.warnings.insert(file.warnings.end(), reply.warnings().begin(), reply.warnings().end());
  }
  return file;
}

}  // namespace calibrant
