// Changes to whole scopes: deletes, snapshots, restores and backups.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "common/snapshot.h"
#include "server/access/rights.h"
#include "server/tensors/tensor_parts.h"

namespace calibrant {

// Each takes in every change made before the call, and is atomic and durable. A delete or a restore
// holds up edits to its own tensors for two commits, and nobody else's. Thread-safe.
class Scopes {
 public:
  Scopes(const TensorParts& parts, const Limits& limits, std::function<Time()> clock)
      : parts_(parts), limits_(limits), clock_(std::move(clock)) {}

  // Returns how many tensors there were. A recursive delete spares a tensor of the scope's own name
  // unless `rights` cover it.
  absl::StatusOr<int64_t> Delete(const std::string& name, bool recursive,
                                 const Rights& rights = Rights::All());

  // Deletes the top-level scopes that have had no write for so long, and returns them.
  absl::StatusOr<std::vector<std::string>> DeleteIdle(std::chrono::seconds idle);

  absl::StatusOr<Snapshot> CreateSnapshot(const std::string& scope, const std::string& tag);
  absl::Status DeleteSnapshot(const std::string& scope, const std::string& tag);

  // A scope can be restored from the snapshot of one around it. Returns how many tensors it has.
  absl::StatusOr<int64_t> Restore(const std::string& scope, const std::string& tag, Pace& pace);

  absl::Status WriteBackup(const std::string& path);
  absl::StatusOr<int64_t> LoadBackup(const std::string& path);

  // Takes the tensors of deleted snapshots out of the cache, whichever replica has deleted them.
  absl::Status ForgetDeletedSnapshots();

 private:
  // Runs a write that replaces the regions' tensors, after all edits to them and before any other.
  template <typename Write>
  auto Replace(const std::vector<Region>& regions, const Write& write);

  const TensorParts parts_;
  const Limits limits_;
  const std::function<Time()> clock_;
};

}  // namespace calibrant
