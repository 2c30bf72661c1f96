#include "server/scopes/scopes.h"

#include <list>

#include "server/store/backup.h"
#include "server/store/scope_rows.h"
#include "server/store/snapshot_rows.h"

namespace calibrant {
namespace {

std::string SnapshotLabel(const std::string& scope, const std::string& tag) {
  return fmt::format("snapshot {} of scope {}", Printable(tag), Printable(scope));
}

}  // namespace

template <typename Write>
auto Scopes::Replace(const std::vector<Region>& regions, const Write& write) {
  std::list<Fences::Fence> fences;
  for (const Region& region : regions) fences.emplace_back(parts_.fences, region);
  parts_.journal.Flush();  // If that fails, as on a full disk, a delete may still work.
  auto result = write();
  // Also after an error, since the store may have made the write all the same.
  for (const auto& [path, is_scope] : regions)
    parts_.cache.Drop(kCurrent, is_scope ? KeyRange::Under(path) : KeyRange::Only(path));
  return result;
}

absl::StatusOr<int64_t> Scopes::Delete(const std::string& name, bool recursive,
                                       const Rights& rights) {
  const std::string label = TensorLabel(name);
  ASSIGN_OR_RETURN(std::string prefix, PrefixOf(name));
  if (!recursive || name.empty()) RETURN_IF_ERROR(Annotate(ValidateName(name), label));
  if (!recursive) prefix.clear();
  const std::string_view key = rights.CanWrite(name) ? KeyOf(name) : "";
  std::vector<Region> regions;
  if (!key.empty()) regions.push_back(Region::Key(key));
  if (recursive) regions.push_back(Region::Scope(prefix));
  ASSIGN_OR_RETURN(
      const int64_t count,
      Annotate(Replace(regions, [&] { return DeleteTensors(parts_.store, key, prefix); }), label));
  parts_.count.Add(-count);
  return count;
}

absl::StatusOr<std::vector<std::string>> Scopes::DeleteIdle(std::chrono::seconds idle) {
  const Time since = clock_() - idle;
  ASSIGN_OR_RETURN(const std::vector<std::string> prefixes, ListIdleScopes(parts_.store, since));
  std::vector<std::string> scopes;
  for (const std::string& prefix : prefixes) {
    ASSIGN_OR_RETURN(const bool deleted, Replace({Region::Scope(prefix)}, [&] {
                       return DeleteScopeIfIdle(parts_.store, prefix, since);
                     }));
    if (deleted) scopes.push_back(ScopeOf(prefix));
  }
  if (!scopes.empty()) parts_.count.Recount().IgnoreError();
  return scopes;
}

absl::StatusOr<Snapshot> Scopes::CreateSnapshot(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  const auto create = [&]() -> absl::StatusOr<Snapshot> {
    RETURN_IF_ERROR(ValidateTag(tag));
    RETURN_IF_ERROR(parts_.journal.health().CheckRoom());
    ASSIGN_OR_RETURN(const int64_t count, CountSnapshots(parts_.store));
    RETURN_IF_ERROR(limits_.CheckSnapshots(count + 1));
    parts_.journal.Flush();
    ASSIGN_OR_RETURN(const SnapshotRecord record,
                     InsertSnapshot(parts_.store, prefix, tag, clock_()));
    return record.snapshot;
  };
  return Annotate(create(), SnapshotLabel(scope, tag));
}

absl::Status Scopes::DeleteSnapshot(const std::string& scope, const std::string& tag) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  RETURN_IF_ERROR(Annotate(RemoveSnapshot(parts_.store, prefix, tag), SnapshotLabel(scope, tag)));
  ForgetDeletedSnapshots().IgnoreError();  // It is tried again each second.
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Scopes::Restore(const std::string& scope, const std::string& tag,
                                        Pace& pace) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  RETURN_IF_ERROR(Annotate(ValidateTag(tag), SnapshotLabel(scope, tag)));
  const auto restore = [&]() -> absl::StatusOr<int64_t> {
    RETURN_IF_ERROR(parts_.journal.health().CheckRoom());
    ASSIGN_OR_RETURN(const int64_t snapshot, FindSnapshot(parts_.store, prefix, tag));
    Restoration restoration(parts_.store, snapshot, prefix, clock_);
    ASSIGN_OR_RETURN(const int64_t count, restoration.Stage([&] { return pace.Check(); }));
    pace.GiveUpTurn();
    RETURN_IF_ERROR(Replace({Region::Scope(prefix)}, [&] { return restoration.Publish(); }));
    parts_.count.Recount().IgnoreError();
    return count;
  };
  return Annotate(restore(), "scope " + Printable(scope));
}

absl::Status Scopes::WriteBackup(const std::string& path) {
  parts_.journal.Flush();
  return calibrant::WriteBackup(parts_.store, path);
}

absl::StatusOr<int64_t> Scopes::LoadBackup(const std::string& path) {
  RETURN_IF_ERROR(parts_.journal.health().CheckRoom());
  // A server in use refuses before it holds anybody up.
  ASSIGN_OR_RETURN(const auto some, ListKeys(parts_.store, kCurrent, "", "", 1));
  if (!some.empty()) return Conflict("the server's store is not empty");
  ASSIGN_OR_RETURN(const int64_t count, Replace({Region::Scope("")}, [&] {
                     return calibrant::LoadBackup(parts_.store, path, clock_());
                   }));
  parts_.count.Recount().IgnoreError();
  return count;
}

absl::Status Scopes::ForgetDeletedSnapshots() {
  for (const int64_t id : parts_.cache.Snapshots()) {
    ASSIGN_OR_RETURN(const bool exists, HasSnapshot(parts_.store, id));
    if (!exists) parts_.cache.Drop(id, KeyRange::Under(""));
  }
  return absl::OkStatus();
}

}  // namespace calibrant
