// A delta is one tensor's edits in one commit.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/state/outline.h"
#include "server/store/tensor_rows.h"

namespace calibrant {

// Says which row of the store a tensor in memory stands for. While the tensor has a delta that
// awaits its commit, only the journal's committing thread changes the identity. At other times only
// the LiveTensor does.
struct StoredIdentity {
  explicit StoredIdentity(std::string key) : key(std::move(key)) {}

  // Takes in what a read of the store has found.
  void Adopt(const StoredTensor& stored);

  // Whether the deltas have grown enough, compared with the base, to be worth folding into a new
  // base.
  bool IsDueForFold() const;

  const std::string key;
  std::atomic<int64_t> id = 0;  // 0 until a commit has created it.

  // The number of the last commit that created the stored tensor, or settled its channels or its
  // role. It matches the store's `shaped` only while the tensor in memory knows of all such
  // commits.
  std::atomic<int64_t> shaped = 0;

  // These sizes are rough, because other replicas' deltas count only as of the last read.
  std::atomic<int64_t> base_bytes = 0;
  std::atomic<int64_t> delta_bytes = 0;
  std::atomic<int64_t> delta_count = 0;
  std::atomic<bool> awaits_fold = false;
};

// A delta grows while its commit is open. Changing it takes both its tensor's lock and the
// journal's.
struct Delta {
  // Adds an edit that takes `bytes` of memory, and returns how much the delta has grown. A small
  // summary that continues a step is merged at once, while it is in the processor's cache, and is
  // then moved from its edit to `pooled`. A large one is left to the committer, which holds no
  // lock.
  int64_t Add(const std::shared_ptr<Edit>& edit, int64_t bytes, std::optional<Summary>& pooled);

  std::shared_ptr<StoredIdentity> identity;
  std::shared_ptr<void> tensor;  // Keeps the LiveTensor in the cache.

  // If the tensor did not exist, this is its outline before the first edit.
  std::optional<Outline> birth;
  bool must_be_new = false;

  // Set if an edit has limited which batches the tensor takes, by creating it or by settling its
  // channels or its role. Only such an edit can disagree with another replica's.
  std::optional<TensorRecord> shape;

  std::optional<Role> role;  // The tensor's role after these edits.
  std::vector<std::shared_ptr<const Edit>> edits;
  // The summary of the edit into which later small summaries are merged, or null.
  Summary* pool = nullptr;
};

}  // namespace calibrant
