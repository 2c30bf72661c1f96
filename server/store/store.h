// Where the state survives.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/settings.h"
#include "common/snapshot.h"
#include "kernels/summary/window.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

using Time = std::chrono::system_clock::time_point;

// A name, without its summaries.
struct TensorRecord {
  int64_t id = 0;    // From 1, and never reused.
  std::string name;  // As it was first spelled.
  Settings settings;
  int64_t channel_count = 0;  // 0 until the first data; 1 without an axis.
  std::optional<int64_t> last_step;
  int64_t late_count = 0;
};

inline absl::Status NoSuchName() { return absl::NotFoundError("no such name"); }

// Stands for the current state where a snapshot's id is asked for.
inline constexpr int64_t kCurrent = 0;

struct SnapshotRecord {
  int64_t id = 0;  // From 1, and never reused.
  Snapshot snapshot;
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
};

inline constexpr std::chrono::hours kMergeRequestLifetime(1);

// Which part of a mark has been seen before. The request comes first.
enum class MergeRepeat { kNone, kKey, kRequest };

// All that one transaction stores.
struct CommitGroup {
  struct TensorChange {
    TensorRecord record;
    Window::Changes window;
    std::optional<Tensor> kept;  // Without its data if it was too large to keep.
  };

  struct WriterChange {
    WriterRecord record;
    int64_t stored_epoch = 0;  // The commit fails unless the store has this; 0 for none.
    int64_t acknowledged = 0;  // Refusals up to this position are dropped.
    std::vector<RefusedBatch> refusals;
  };

  std::vector<TensorChange> tensors;
  std::vector<WriterChange> writers;
  std::vector<MergeMark> merges;
  Time time;
  bool expire = false;  // Also forget the writers and merge requests that have had their time.
};

// Thread-safe. Reads see every finished commit, and never wait for one that is
// running. Names are looked up by KeyOf. A fault that may pass is Unavailable,
// and damaged data is DataLoss.
class Store {
 public:
  static constexpr int kNoLimit = -1;

  virtual ~Store() = default;

  // After OK the whole group survives power loss. After an error, all or none
  // of it was stored.
  virtual absl::Status Commit(const CommitGroup& group) = 0;

  // The next four are atomic and durable. Those that copy names give them new ids.

  // Deletes the name with `key`, and if `prefix` is not empty the names, and the
  // scopes' snapshots and merge keys, that begin with it. Returns how many names there were, or
  // NotFound if there was nothing.
  virtual absl::StatusOr<int64_t> Delete(std::string_view key, std::string_view prefix) = 0;

  // Copies the names that begin with `prefix`. NotFound if there are none, and a
  // conflict if a scope around or inside it has the tag.
  virtual absl::StatusOr<SnapshotRecord> CreateSnapshot(std::string_view prefix,
                                                        std::string_view tag, Time now) = 0;
  virtual absl::Status DeleteSnapshot(std::string_view prefix, std::string_view tag) = 0;

  // Replaces the names that begin with `prefix` by the snapshot's, and counts those. NotFound, with
  // no change, if it has none.
  virtual absl::StatusOr<int64_t> Restore(int64_t snapshot_id, std::string_view prefix) = 0;

  // The id of the snapshot with `tag` whose scope holds `key`, or none.
  virtual absl::StatusOr<std::optional<int64_t>> FindSnapshot(std::string_view key,
                                                              std::string_view tag) = 0;
  virtual absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(std::string_view prefix,
                                                                    int64_t after_id,
                                                                    int limit) = 0;

  // The greatest id that was ever stored, or 0.
  virtual absl::StatusOr<int64_t> LastTensorId() = 0;

  virtual absl::StatusOr<std::optional<TensorRecord>> FindTensor(int64_t snapshot_id,
                                                                 std::string_view key) = 0;
  virtual absl::StatusOr<std::vector<Window::Row>> LoadWindow(int64_t id) = 0;
  virtual absl::StatusOr<std::optional<Tensor>> LoadKept(int64_t id) = 0;

  // In byte order, the first `limit` keys after `after` that begin with `prefix`.
  virtual absl::StatusOr<std::vector<std::string>> ListKeys(int64_t snapshot_id,
                                                            std::string_view prefix,
                                                            std::string_view after, int limit) = 0;

  virtual absl::StatusOr<MergeRepeat> FindMerge(const MergeMark& mark) = 0;

  virtual absl::StatusOr<std::optional<WriterRecord>> FindWriter(std::string_view id) = 0;

  // In order, the writer's first `limit` refusals after the position `after`.
  virtual absl::StatusOr<std::vector<RefusedBatch>> ListRefusals(std::string_view writer_id,
                                                                 int64_t after, int limit) = 0;
};

}  // namespace calibrant
