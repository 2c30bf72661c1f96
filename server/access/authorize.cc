#include "server/access/authorize.h"

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

absl::Status ReadsName(const Rights& rights, const std::string& name) {
  return Annotate(rights.CheckRead(name), TensorLabel(name));
}

absl::Status WritesName(const Rights& rights, const std::string& name) {
  return Annotate(rights.CheckWrite(name), TensorLabel(name));
}

std::string ScopeLabel(const std::string& scope) {
  return scope.empty() ? "the whole store" : "scope " + Printable(scope);
}

absl::Status WritesScope(const Rights& rights, const std::string& scope) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return Annotate(rights.CheckWrite(prefix), ScopeLabel(scope));
}

}  // namespace

absl::Status ReadsScope(const Rights& rights, const std::string& scope) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return Annotate(rights.CheckRead(prefix), ScopeLabel(scope));
}

absl::Status ListsScope(const Rights& rights, const std::string& scope) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return rights.ReadableIn(prefix).empty() ? ReadsScope(rights, scope) : absl::OkStatus();
}

// Callers have writers of their own, and a reader needs one to quantize.
absl::Status Authorize(const Rights& /*rights*/, const v1::ResumeWriterRequest& /*request*/) {
  return absl::OkStatus();
}

absl::Status Authorize(const Rights& rights, const v1::DeclareRequest& request) {
  return WritesName(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::GetSettingsRequest& request) {
  return ReadsName(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::GetRequest& request) {
  return ReadsName(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::ListRequest& request) {
  return ListsScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::ValueRequest& request) {
  return ReadsName(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::SecondMomentsRequest& request) {
  return ReadsName(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::DeleteRequest& request) {
  return (request.recursive() ? WritesScope : WritesName)(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::GradientRequest& request) {
  return ReadsName(rights, request.name());
}

absl::Status Authorize(const Rights& rights, const v1::RunOpRequest& request) {
  for (const v1::Operand& operand : request.operands()) {
    if (operand.has_name()) RETURN_IF_ERROR(ReadsName(rights, operand.name()));
  }
  return absl::OkStatus();
}

absl::Status Authorize(const Rights& rights, const v1::CreateSnapshotRequest& request) {
  return WritesScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::ListSnapshotsRequest& request) {
  return ReadsScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::DeleteSnapshotRequest& request) {
  return WritesScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::RestoreRequest& request) {
  return WritesScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::CompareRequest& request) {
  return ListsScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::ListIncidentsRequest& request) {
  return ListsScope(rights, request.scope());
}

// A file that silently lacked some tensors would be worse than none.
absl::Status Authorize(const Rights& rights, const v1::ExportRequest& request) {
  return ReadsScope(rights, request.scope());
}

absl::Status Authorize(const Rights& rights, const v1::BackupRequest& /*request*/) {
  return ReadsScope(rights, "");
}

absl::Status Authorize(const Rights& rights, const v1::LoadRequest& /*request*/) {
  return WritesScope(rights, "");
}

absl::Status Authorize(const Rights& rights, const MergePlan& plan) {
  if (!plan.mark.key.empty()) RETURN_IF_ERROR(WritesScope(rights, plan.mark.prefix));
  for (const MergePart& part : plan.parts) RETURN_IF_ERROR(WritesName(rights, part.name));
  return absl::OkStatus();
}

}  // namespace calibrant
