// One merge, from its first message to its last.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "calibrant/v1/scope.pb.h"
#include "server/registry/merge.h"

namespace calibrant {

class IncomingMerge {
 public:
  // It holds at most `max_bytes` of messages, and as much once they are decoded.
  explicit IncomingMerge(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Only gathers bytes, so it is quick.
  absl::Status Add(v1::MergeRequest request);

  int64_t bytes() const { return bytes_; }

  // Decodes and checks all that was added.
  absl::StatusOr<MergePlan> Finish() &&;

 private:
  bool unfinished() const { return !summaries_.empty() && summaries_.back().more(); }

  int64_t max_bytes_;
  int64_t bytes_ = 0;
  bool started_ = false;
  v1::MergeRequest head_;  // Without its summaries.
  std::vector<v1::NamedSummary> summaries_;
};

}  // namespace calibrant
