// What the store holds, and what a commit adds to it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/name.h"
#include "common/settings.h"
#include "common/snapshot.h"
#include "common/trace.h"
#include "kernels/summary/window.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

inline int64_t Seconds(Time time) { return std::chrono::system_clock::to_time_t(time); }

// A name, without its summaries.
struct TensorRecord {
  int64_t id = 0;    // 0 until it is stored. Never reused.
  std::string name;  // As it was first spelled.
  Settings settings;
  int64_t channel_count = 0;  // 0 until the first data; 1 without an axis.
  std::optional<int64_t> last_step;
  int64_t late_count = 0;
  int64_t version = 0;  // Raised by each commit that changes the name.
};

struct StoredTensor {
  TensorRecord record;
  std::vector<Window::Row> rows;
};

// Enough to tell whether a name has changed.
struct TensorVersion {
  std::string key;
  int64_t id = 0;
  int64_t version = 0;

  bool operator==(const TensorVersion&) const = default;
};

inline absl::Status NoSuchName() { return absl::NotFoundError("no such name"); }

// Greater than every key that begins with `prefix`: UTF-8 has no byte 0xFF.
inline std::string EndOf(std::string_view prefix) { return std::string(prefix) + '\xFF'; }

// The top-level scope and its slash, or nothing.
inline std::string_view TopPrefixOf(std::string_view path) {
  return path.substr(0, path.find('/') + 1);
}

// The inverse of PrefixOf. A scope whose last segment is empty keeps its slash.
inline std::string ScopeOf(std::string_view prefix) {
  const bool keeps_slash = prefix == "/" || prefix.ends_with("//");
  return std::string(keeps_slash ? prefix : prefix.substr(0, prefix.size() - 1));
}

// Stands for the current state where a snapshot's id is asked for.
inline constexpr int64_t kCurrent = 0;

struct SnapshotRecord {
  int64_t id = 0;  // From 1, and never reused.
  Snapshot snapshot;

  std::string prefix() const { return JoinName(snapshot.scope, ""); }
};

inline constexpr std::chrono::days kSourceLifetime(30);

// For sums over many names, which merges could make as large as they like.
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

inline constexpr std::chrono::days kWriterLifetime(7);

// A client stream that numbers its batches.
struct WriterRecord {
  std::string id;
  int64_t epoch = 0;
  int64_t position = 0;  // Every batch up to this one is counted or refused.
  Time last_seen;
};

struct RefusedBatch {
  int64_t sequence = 0;
  absl::Status status;
};

// What is remembered of a merge, so that it counts once.
struct MergeMark {
  std::string prefix;      // Its scope and a slash, or nothing.
  std::string key;         // Copied, restored and deleted with the scope. May be empty.
  std::string request_id;  // Kept for kMergeRequestLifetime at least. May be empty.

  auto operator<=>(const MergeMark&) const = default;  // NOLINT(modernize-use-nullptr)
};

inline constexpr std::chrono::hours kMergeRequestLifetime(1);

// Which part of a mark has been seen before. The request comes first.
enum class MergeRepeat { kNone, kKey, kRequest };

// All that one transaction stores.
struct CommitGroup {
  struct TensorChange {
    TensorRecord record;  // With the id and version that the change was made on.
    Window::Changes window;
    std::shared_ptr<const Tensor> kept;  // Without its data if it was too large to keep.
    // Called if another server has changed the name since, to make the change again on top.
    std::function<absl::Status(StoredTensor, TensorChange&)> redo;
  };

  struct WriterChange {
    WriterRecord record;
    int64_t stored_epoch = 0;     // The commit fails unless the store has this; 0 for none.
    int64_t stored_position = 0;  // Likewise.
    int64_t acknowledged = 0;     // Refusals up to this position are dropped.
    std::vector<RefusedBatch> refusals;
  };

  // Each in the order of its keys or ids, which is the order in which all servers lock rows.
  std::vector<TensorChange> tensors;
  std::vector<WriterChange> writers;
  std::vector<MergeMark> merges;
  std::vector<SourceRecord> sources;  // To be added to the stored totals.
  Time time;
  bool expire =
      false;  // Also forget the writers, sources and merge requests that have had their time.
};

}  // namespace calibrant
