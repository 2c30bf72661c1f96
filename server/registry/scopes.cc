// The registry's changes to whole scopes.
#include "common/name.h"
#include "kernels/base/status.h"
#include "server/registry/registry.h"

namespace calibrant {
namespace {

std::string SnapshotLabel(const std::string& scope, const std::string& tag) {
  return fmt::format("snapshot {} of scope {}", Printable(tag), Printable(scope));
}

}  // namespace

absl::StatusOr<int64_t> Registry::Delete(const std::string& name, bool recursive,
                                         const Rights& rights) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(name));
  if (!recursive || name.empty()) RETURN_IF_ERROR(Annotate(ValidateName(name), TensorLabel(name)));
  const std::string_view key = rights.CanWrite(name) ? KeyOf(name) : "";
  int64_t count = 0;
  const absl::Status status = Exclusively([&]() -> absl::Status {
    ASSIGN_OR_RETURN(count, store_->Delete(key, recursive ? prefix : ""));
    tensors_.Forget(key, recursive ? std::optional<std::string_view>(prefix) : std::nullopt);
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(WithSuggestions(Annotate(status, TensorLabel(name)), name, rights));
  return count;
}

absl::StatusOr<std::vector<std::string>> Registry::DeleteIdleScopes(std::chrono::seconds idle) {
  std::vector<std::string> scopes;
  RETURN_IF_ERROR(Exclusively([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto prefixes, store_->DeleteScopesIdleSince(options_.clock() - idle));
    for (const std::string& prefix : prefixes) {
      tensors_.Forget("", prefix);
      scopes.push_back(ScopeOf(prefix));
    }
    return absl::OkStatus();
  }));
  return scopes;
}

absl::StatusOr<Snapshot> Registry::CreateSnapshot(const std::string& scope,
                                                  const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  const std::string label = SnapshotLabel(scope, tag);
  RETURN_IF_ERROR(Annotate(ValidateTag(tag), label));
  SnapshotRecord record;
  const absl::Status status = Exclusively([&]() -> absl::Status {
    RETURN_IF_ERROR(CheckRoom());
    ASSIGN_OR_RETURN(const int64_t count, store_->CountSnapshots());
    RETURN_IF_ERROR(options_.limits.CheckSnapshots(count + 1));
    ASSIGN_OR_RETURN(record, store_->CreateSnapshot(prefix, tag, options_.clock()));
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(Annotate(status, label));
  return record.snapshot;
}

absl::Status Registry::DeleteSnapshot(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return Annotate(Exclusively([&] { return store_->DeleteSnapshot(prefix, tag); }),
                  SnapshotLabel(scope, tag));
}

absl::StatusOr<int64_t> Registry::Restore(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  RETURN_IF_ERROR(Annotate(ValidateTag(tag), SnapshotLabel(scope, tag)));
  int64_t count = 0;
  const absl::Status status = Exclusively([&]() -> absl::Status {
    RETURN_IF_ERROR(CheckRoom());
    ASSIGN_OR_RETURN(const int64_t id, SnapshotId(*store_, prefix, tag));
    ASSIGN_OR_RETURN(count, store_->Restore(id, prefix, options_.clock()));
    tensors_.Forget("", prefix);
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(Annotate(status, "scope " + Printable(scope)));
  return count;
}

absl::Status Registry::WriteBackup(const std::string& path) {
  AwaitCommits();
  return store_->WriteBackup(path);
}

absl::StatusOr<int64_t> Registry::LoadBackup(const std::string& path) {
  int64_t count = 0;
  RETURN_IF_ERROR(Exclusively([&]() -> absl::Status {
    RETURN_IF_ERROR(CheckRoom());
    ASSIGN_OR_RETURN(count, store_->LoadBackup(path, options_.clock()));
    tensors_.Forget("", "");
    return absl::OkStatus();
  }));
  return count;
}

}  // namespace calibrant
