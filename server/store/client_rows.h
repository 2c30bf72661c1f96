// What the store remembers of clients: their writers, merges and labels.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/store/rows.h"

namespace calibrant {

inline constexpr std::chrono::days kWriterLifetime(7);
inline constexpr std::chrono::days kSourceLifetime(30);
inline constexpr std::chrono::hours kMergeRequestLifetime(1);

// A client stream that numbers its batches.
struct WriterRecord {
  std::string id;
  int64_t epoch = 0;     // 0 for a writer that the store does not have.
  int64_t position = 0;  // Every batch up to this one is counted or refused.
  Time last_seen;
  int64_t refusal_count = 0;  // No fewer than its client has yet to acknowledge.
};

struct RefusedBatch {
  int64_t sequence = 0;
  absl::Status status;
};

absl::StatusOr<WriterRecord> FindWriter(Store& store, const std::string& id);

// In order, the writer's first `limit` refusals after the position `after`.
absl::StatusOr<std::vector<RefusedBatch>> ListRefusals(Store& store, std::string_view writer_id,
                                                       int64_t after, int limit);

// What is remembered of a merge, so that it counts once.
struct MergeMark {
  std::string prefix;      // Its scope and a slash, or nothing.
  std::string key;         // Snapshotted, restored and deleted with the scope. May be empty.
  std::string request_id;  // Kept for kMergeRequestLifetime at least. May be empty.
};

// Which part of a mark has been seen before. The request comes first.
enum class MergeRepeat { kNone, kKey, kRequest };

absl::StatusOr<MergeRepeat> FindMerge(Store& store, const MergeMark& mark);

// For sums over many tensors, which merges could make as large as they like.
inline constexpr int64_t kMaxTotal = int64_t{1} << 61;
inline int64_t AddCounts(int64_t a, int64_t b) {
  return std::min(std::min(a, kMaxTotal) + std::min(b, kMaxTotal), kMaxTotal);
}

struct SourceTotals {
  int64_t batch_count = 0;
  int64_t value_count = 0;
  int64_t non_finite_count = 0;
  Time last_seen;

  void Add(const SourceTotals& other) {
    batch_count += other.batch_count;
    value_count = AddCounts(value_count, other.value_count);
    non_finite_count = AddCounts(non_finite_count, other.non_finite_count);
    last_seen = std::max(last_seen, other.last_seen);
  }
};

// What the clients with one set of labels have sent to one top-level scope.
struct SourceRecord {
  std::string top_prefix;
  std::string labels;  // As JSON.
  SourceTotals totals;
};

// The `limit` most recently seen, in the order of their scopes and labels.
absl::StatusOr<std::vector<SourceRecord>> ListSources(Store& store, int64_t limit);

// Forgets the writers, sources and merge requests that have had their time.
absl::Status ForgetExpiredClients(Store& store, Time now);

// Forgets the least recently seen writers and sources, until there are no more than these.
absl::Status ForgetExcessClients(Store& store, int64_t max_writers, int64_t max_sources);

}  // namespace calibrant
