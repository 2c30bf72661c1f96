// The calls with one request: each validates it, calls the core and converts the
// result.
#pragma once

#include <deque>

#include "absl/status/statusor.h"
#include "calibrant/v1/calibrant.pb.h"
#include "server/access/authorize.h"
#include "server/ingest/incoming_merge.h"
#include "server/ingest/request_context.h"

namespace calibrant {

absl::StatusOr<AfterCommit<v1::ResumeWriterResponse>> Handle(
    const RequestContext& context, const v1::ResumeWriterRequest& request);
absl::StatusOr<AfterCommit<v1::DeclareResponse>> Handle(const RequestContext& context,
                                                        const v1::DeclareRequest& request);
absl::StatusOr<v1::GetSettingsResponse> Handle(const RequestContext& context,
                                               const v1::GetSettingsRequest& request);
absl::StatusOr<v1::Stats> Handle(const RequestContext& context, const v1::GetRequest& request);
absl::StatusOr<v1::ListResponse> Handle(const RequestContext& context,
                                        const v1::ListRequest& request);
absl::StatusOr<std::deque<v1::ValueResponse>> Handle(const RequestContext& context,
                                                     const v1::ValueRequest& request);
absl::StatusOr<std::deque<v1::SecondMomentsResponse>> Handle(
    const RequestContext& context, const v1::SecondMomentsRequest& request);
absl::StatusOr<v1::DeleteResponse> Handle(const RequestContext& context,
                                          const v1::DeleteRequest& request);
absl::StatusOr<v1::Snapshot> Handle(const RequestContext& context,
                                    const v1::CreateSnapshotRequest& request);
absl::StatusOr<v1::ListSnapshotsResponse> Handle(const RequestContext& context,
                                                 const v1::ListSnapshotsRequest& request);
absl::StatusOr<v1::DeleteSnapshotResponse> Handle(const RequestContext& context,
                                                  const v1::DeleteSnapshotRequest& request);
absl::StatusOr<v1::RestoreResponse> Handle(const RequestContext& context,
                                           const v1::RestoreRequest& request);
absl::StatusOr<v1::CompareResponse> Handle(const RequestContext& context,
                                           const v1::CompareRequest& request);
absl::StatusOr<v1::ListIncidentsResponse> Handle(const RequestContext& context,
                                                 const v1::ListIncidentsRequest& request);
absl::StatusOr<std::deque<v1::ExportResponse>> Handle(const RequestContext& context,
                                                      const v1::ExportRequest& request);

// Handles a request that the caller has the rights for.
template <typename Request>
auto Serve(const RequestContext& context, const Request& request)
    -> decltype(Handle(context, request)) {
  RETURN_IF_ERROR(Authorize(*context.rights, request));
  return Handle(context, request);
}

absl::StatusOr<AfterCommit<v1::MergeResponse>> Serve(const RequestContext& context,
                                                     IncomingMerge merge);

}  // namespace calibrant
