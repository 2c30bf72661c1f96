// The registry's snapshots.
#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/summary/drift.h"
#include "server/registry/registry.h"

namespace calibrant {
namespace {

std::string SnapshotLabel(const std::string& scope, const std::string& tag) {
  return fmt::format("snapshot {} of scope {}", Printable(tag), Printable(scope));
}

}  // namespace

absl::StatusOr<Snapshot> Registry::CreateSnapshot(const std::string& scope,
                                                  const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  const std::string label = SnapshotLabel(scope, tag);
  RETURN_IF_ERROR(Annotate(ValidateTag(tag), label));
  SnapshotRecord record;
  RETURN_IF_ERROR(Annotate(Exclusively([&]() -> absl::Status {
                             ASSIGN_OR_RETURN(
                                 record, store_->CreateSnapshot(prefix, tag, options_.clock()));
                             return absl::OkStatus();
                           }),
                           label));
  return record.snapshot;
}

absl::StatusOr<std::vector<SnapshotRecord>> Registry::ListSnapshots(const std::string& scope,
                                                                    int64_t after_id, int limit) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return store_->ListSnapshots(prefix, after_id, limit);
}

absl::Status Registry::DeleteSnapshot(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return Annotate(Exclusively([&] {
                    tensors_.ForgetSnapshots();
                    return store_->DeleteSnapshot(prefix, tag);
                  }),
                  SnapshotLabel(scope, tag));
}

absl::StatusOr<int64_t> Registry::Restore(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  const std::string label = SnapshotLabel(scope, tag);
  RETURN_IF_ERROR(Annotate(ValidateTag(tag), label));
  int64_t count = 0;
  RETURN_IF_ERROR(Annotate(Exclusively([&]() -> absl::Status {
                             ASSIGN_OR_RETURN(const int64_t id, SnapshotId(*store_, prefix, tag));
                             ASSIGN_OR_RETURN(count, store_->Restore(id, prefix));
                             tensors_.ForgetIf(
                                 [&](std::string_view key) { return key.starts_with(prefix); });
                             return absl::OkStatus();
                           }),
                           "scope " + Printable(scope)));
  return count;
}

absl::StatusOr<Comparison> Registry::Compare(const std::string& name, const std::string& tag) {
  const std::string label = TensorLabel(name);
  ASSIGN_OR_RETURN(const Reading now, Annotate(Read(name, "", true), label));
  const absl::StatusOr<Reading> then = Read(name, tag, true);
  if (absl::IsNotFound(then.status())) return Comparison{now.record.name};  // It is newer.
  RETURN_IF_ERROR(Annotate(then.status(), label));

  const WeightedHistogram before = then->digest.TotalHistogram();
  const WeightedHistogram current = now.digest.TotalHistogram();
  const bool windowed = now.record.settings.window.kind != WindowSpec::Kind::kAll;
  return Comparison{now.record.name,
                    KolmogorovSmirnov(before, windowed ? current : AddedSince(before, current))};
}

}  // namespace calibrant
