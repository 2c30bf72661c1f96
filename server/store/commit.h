// The write that makes batches, merges and declarations durable.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/store/client_rows.h"

namespace calibrant {

// All that one commit stores. It only appends to tensors, so replicas never read or rewrite each
// other's state.
struct CommitRows {
  struct TensorChange {
    std::string key;
    int64_t id = 0;
    bool creates = false;  // The commit fails if the key is taken; otherwise, if `id` has gone.
    // Set if the pieces limit which batches the tensor takes. The commit then fails unless the
    // stored tensor was last so limited by this commit.
    std::optional<int64_t> shaped;
    std::vector<NewPiece> pieces;
  };

  struct WriterChange {
    WriterRecord record;
    int64_t stored_epoch = 0;     // The commit fails unless the store has this; 0 for none.
    int64_t stored_position = 0;  // Likewise.
    int64_t acknowledged = 0;     // Refusals up to this position are dropped.
    std::vector<RefusedBatch> refusals;
  };

  std::vector<TensorChange> tensors;
  std::vector<WriterChange> writers;
  std::vector<MergeMark> merges;      // The commit fails if the store has one of them.
  std::vector<SourceRecord> sources;  // To be added to the stored totals.
  Time time;
};

// Returns the commit's number, once all of it survives power loss. Aborted means that another
// server has come first, and that nothing was stored. After any other error, all or nothing was.
absl::StatusOr<int64_t> Commit(Store& store, const CommitRows& rows);

}  // namespace calibrant
