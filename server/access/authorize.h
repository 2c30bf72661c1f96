// The rights that each call needs. A call without a rule here does not compile.
//
// A stream's batches are checked one by one, as they come.
#pragma once

#include "calibrant/v1/calibrant.pb.h"
#include "server/access/rights.h"
#include "server/tensors/merge.h"

namespace calibrant {

// For pages, which have no request message.
absl::Status ReadsScope(const Rights& rights, const std::string& scope);

// A list leaves out what may not be read, so any part of the scope will do.
absl::Status ListsScope(const Rights& rights, const std::string& scope);

absl::Status Authorize(const Rights& rights, const v1::ResumeWriterRequest& request);
absl::Status Authorize(const Rights& rights, const v1::DeclareRequest& request);
absl::Status Authorize(const Rights& rights, const v1::GetSettingsRequest& request);
absl::Status Authorize(const Rights& rights, const v1::GetRequest& request);
absl::Status Authorize(const Rights& rights, const v1::ListRequest& request);
absl::Status Authorize(const Rights& rights, const v1::ValueRequest& request);
absl::Status Authorize(const Rights& rights, const v1::SecondMomentsRequest& request);
absl::Status Authorize(const Rights& rights, const v1::DeleteRequest& request);
absl::Status Authorize(const Rights& rights, const v1::GradientRequest& request);
absl::Status Authorize(const Rights& rights, const v1::RunOpRequest& request);
absl::Status Authorize(const Rights& rights, const v1::CreateSnapshotRequest& request);
absl::Status Authorize(const Rights& rights, const v1::ListSnapshotsRequest& request);
absl::Status Authorize(const Rights& rights, const v1::DeleteSnapshotRequest& request);
absl::Status Authorize(const Rights& rights, const v1::RestoreRequest& request);
absl::Status Authorize(const Rights& rights, const v1::CompareRequest& request);
absl::Status Authorize(const Rights& rights, const v1::ListIncidentsRequest& request);
absl::Status Authorize(const Rights& rights, const v1::ExportRequest& request);
absl::Status Authorize(const Rights& rights, const v1::BackupRequest& request);
absl::Status Authorize(const Rights& rights, const v1::LoadRequest& request);
absl::Status Authorize(const Rights& rights, const MergePlan& plan);

}  // namespace calibrant
