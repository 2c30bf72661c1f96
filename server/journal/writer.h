// Writers' epochs and positions, which make each batch count once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/journal/pending_commit.h"
#include "server/limits/limits.h"
#include "server/store/commit.h"

namespace calibrant {

// A writer is one client's sequence of batches, which it numbers from 1. Its epoch rises each time
// that the client resumes, which supersedes the client's older streams. The object stays in memory
// while a stream or a commit holds it. The journal's lock guards it.
class Writer {
 public:
  explicit Writer(std::string id) : change_{.record = {std::move(id)}} {}

  const WriterRecord& record() const { return change_.record; }

  // Whether it is loaded, and has lost no commit since.
  bool is_known() const { return is_loaded_ && !IsIn(PendingCommit::Phase::kLost); }

  // Whether it is ahead of the store.
  bool is_pending() const { return latest_ != nullptr && !latest_->is_over(); }

  // Grows with each change, so that a read of the store can tell that it has been overtaken.
  int64_t version() const { return version_; }

  void Adopt(const WriterRecord& stored);

  // Whether the batch has been seen before. Aborted if its stream has been superseded or has
  // skipped a batch.
  absl::StatusOr<bool> IsRepeat(int64_t epoch, int64_t sequence) const;

  // Raises the epoch. `last_epoch` is 0 if the client believes that the writer is new.
  absl::Status Resume(int64_t last_epoch, Time now);

  // Moves past a batch that is not a repeat. The client already knows the outcome of the batches up
  // to `acknowledged`.
  absl::Status Advance(int64_t acknowledged, const absl::Status& verdict, const Limits& limits,
                       Time now);

  // Call this after each change. Returns whether it is the writer's first change in `commit`.
  bool Join(const std::shared_ptr<PendingCommit>& commit);

  // What has changed since the last call.
  CommitRows::WriterChange TakeChange();

 private:
  bool IsIn(PendingCommit::Phase phase) const {
    return latest_ != nullptr && latest_->phase() == phase;
  }

  CommitRows::WriterChange change_;
  bool is_loaded_ = false;
  int64_t version_ = 0;
  int64_t last_refused_ = 0;  // No refusal has a later position.
  std::shared_ptr<PendingCommit> latest_;
};

// Where a batch stands in its stream.
struct StreamPosition {
  std::shared_ptr<Writer> writer;  // Null for a stream without one.
  int64_t epoch = 0;
  int64_t sequence = 0;
  int64_t acknowledged = 0;  // The client knows the outcome of the batches up to this one.
};

}  // namespace calibrant
