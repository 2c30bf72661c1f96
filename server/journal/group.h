// The changes that one commit stores together.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "server/journal/delta.h"
#include "server/journal/writer.h"

namespace calibrant {

struct EditGroup {
  std::shared_ptr<PendingCommit> commit = std::make_shared<PendingCommit>();
  std::vector<std::shared_ptr<Delta>> deltas;
  std::vector<std::shared_ptr<Writer>> writers;
  std::vector<MergeMark> merges;
  std::vector<std::shared_ptr<void>> held;  // What must last until the commit is over.
  int64_t bytes = 0;                        // Roughly, in memory.
};

// Encodes and commits a group that takes no more changes, and updates the StoredIdentity of each of
// its tensors. Returns the commit's number. It takes neither a tensor's lock nor the journal's.
//
// Two replicas may create one tensor, or settle its channels, at the same time. If they agree, both
// commits succeed. If they do not, the later commit is Aborted, and the SDKs resend every batch in
// it.
absl::StatusOr<int64_t> CommitGroup(Store& store, const EditGroup& group,
                                    std::vector<CommitRows::WriterChange> writers, Time now);

}  // namespace calibrant
