// Writers' epochs and positions, which make each batch count once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/journal/pending_commit.h"
#include "server/limits/limits.h"
#include "server/store/commit.h"

namespace calibrant {

// It stays in memory while a stream or a commit has it. The journal's lock guards it.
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

  // Raises the epoch. `last_epoch` is 0 if the client takes the writer for new.
  absl::Status Resume(int64_t last_epoch, Time now);

  // Moves past a batch that is no repeat. The client knows the fate of those up to `acknowledged`.
  absl::Status Advance(int64_t acknowledged, const absl::Status& verdict, const Limits& limits,
                       Time now);

  // To be called after a change. Returns whether `commit` has had no other of this writer's.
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
  int64_t acknowledged = 0;  // The client knows the fate of the batches up to this one.
};

}  // namespace calibrant
