// The writers' epochs and positions, which make each batch count once.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace calibrant {

// Where a batch stands in its writer's stream.
struct Position {
  std::string writer_id;  // Empty for a stream without a writer.
  int64_t epoch = 0;
  int64_t sequence = 0;
  int64_t acknowledged = 0;  // The client knows the fate of the batches up to this one.
};

// Holds only writers whose latest state is not yet committed. Not thread-safe.
class WriterTable {
 public:
  explicit WriterTable(Store& store) : store_(store) {}

  // Raises the writer's epoch. `last_epoch` is 0 if the client takes it for new.
  absl::StatusOr<WriterRecord> Resume(const std::string& id, int64_t last_epoch, Time now);

  // Whether the batch has been seen before. Aborted if its stream has been
  // superseded or has skipped a batch.
  absl::StatusOr<bool> IsRepeat(const Position& position);

  // Moves past the batch that IsRepeat has just found to be new.
  void Advance(const Position& position, const absl::Status& verdict, Time now);

  std::vector<CommitGroup::WriterChange> TakeChanges();

  // To be called once the changes last taken are stored.
  void ForgetCommitted();
  void ForgetAll() { writers_.clear(); }

 private:
  struct Writer {
    CommitGroup::WriterChange change;
    bool changed = false;
    bool committing = false;
  };

  // Null if the store has no such writer.
  absl::StatusOr<Writer*> Find(const std::string& id);

  Store& store_;
  std::map<std::string, Writer> writers_;
};

}  // namespace calibrant
