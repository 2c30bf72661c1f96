// One merge, from its first message to its last.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "calibrant/v1/scope.pb.h"
#include "server/limits/quota.h"
#include "server/tensors/merge.h"

namespace calibrant {

class IncomingMerge {
 public:
  // The merge holds at most `max_bytes` of messages, and at most `max_bytes` once they are decoded.
  // It grows `memory` to match, and returns Unavailable if the lease cannot grow.
  explicit IncomingMerge(int64_t max_bytes, Quota::Lease* memory = nullptr)
      : max_bytes_(max_bytes), memory_(memory) {}

  // Only gathers bytes, so it is quick.
  absl::Status Add(v1::MergeRequest request);

  // Decodes and checks all that was added.
  absl::StatusOr<MergePlan> Finish() &&;

 private:
  absl::Status Hold(int64_t bytes);
  bool unfinished() const { return !summaries_.empty() && summaries_.back().more(); }

  int64_t max_bytes_;
  Quota::Lease* memory_;
  int64_t bytes_ = 0;
  bool started_ = false;
  v1::MergeRequest head_;  // Without its summaries and tiles.
  std::vector<v1::NamedSummary> summaries_;
  std::vector<std::vector<v1::Tile>> tiles_;  // For each summary.
  int64_t tile_count_ = 0;
  int64_t tile_bytes_ = 0;
};

}  // namespace calibrant
