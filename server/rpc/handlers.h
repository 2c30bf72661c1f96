// The calls with one request: each validates it, calls the registry and converts
// the result. They may wait for a commit.
#pragma once

#include <deque>

#include "absl/status/statusor.h"
#include "calibrant/v1/calibrant.pb.h"
#include "server/ingest/incoming_merge.h"
#include "server/registry/registry.h"

namespace calibrant {

absl::StatusOr<v1::ResumeWriterResponse> Handle(Registry& registry,
                                                const v1::ResumeWriterRequest& request);
absl::StatusOr<v1::DeclareResponse> Handle(Registry& registry, const v1::DeclareRequest& request);
absl::StatusOr<v1::MergeResponse> Handle(Registry& registry, IncomingMerge merge);
absl::StatusOr<v1::Stats> Handle(Registry& registry, const v1::GetRequest& request);
absl::StatusOr<v1::ListResponse> Handle(Registry& registry, const v1::ListRequest& request);
absl::StatusOr<std::deque<v1::ValueResponse>> Handle(Registry& registry,
                                                     const v1::ValueRequest& request);
absl::StatusOr<v1::DeleteResponse> Handle(Registry& registry, const v1::DeleteRequest& request);
absl::StatusOr<v1::Snapshot> Handle(Registry& registry, const v1::CreateSnapshotRequest& request);
absl::StatusOr<v1::ListSnapshotsResponse> Handle(Registry& registry,
                                                 const v1::ListSnapshotsRequest& request);
absl::StatusOr<v1::DeleteSnapshotResponse> Handle(Registry& registry,
                                                  const v1::DeleteSnapshotRequest& request);
absl::StatusOr<v1::RestoreResponse> Handle(Registry& registry, const v1::RestoreRequest& request);
absl::StatusOr<v1::CompareResponse> Handle(Registry& registry, const v1::CompareRequest& request);
absl::StatusOr<std::deque<v1::ExportResponse>> Handle(Registry& registry,
                                                      const v1::ExportRequest& request);

}  // namespace calibrant
