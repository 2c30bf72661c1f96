// One key's tensor in memory, or the knowledge that there is none.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/journal/journal.h"
#include "server/tensors/freshness.h"
#include "server/tensors/reading.h"

namespace calibrant {

// A LiveTensor holds what the store had at one commit, with all of this server's edits since. An
// edit needs only the outline (settings and counts). The contents (summaries and trace) are loaded
// for a read, and are then kept up to date until memory is short.
//
// Each LiveTensor has its own lock, under which it may read the store. Errors do not name the
// tensor.
class LiveTensor : public std::enable_shared_from_this<LiveTensor> {
 public:
  struct Needs {
    Freshness freshness;
    bool contents = false;
    bool will_edit = false;
    Pace::Memory reserved;  // The memory for the contents, if the caller has already reserved it.
  };

  // Holds the tensor's lock, which every method needs unless it says otherwise.
  class Access {
   public:
    Access(Access&& other) noexcept = default;
    ~Access();

    LiveTensor* operator->() const { return tensor_.get(); }

    // The memory reserved in the SlowLane. Null unless the tensor's contents are large.
    const Pace::Memory& memory() const { return memory_; }

   private:
    friend class LiveTensor;
    Access(std::shared_ptr<LiveTensor> tensor, Pace& pace, Pace::Memory memory);

    std::shared_ptr<LiveTensor> tensor_;
    Pace::Memory memory_;
  };

  // An edit that has passed every check, on its way into the journal and then into the tensor.
  struct Change {
    std::shared_ptr<Edit> edit;
    std::optional<Outline> birth;
    bool must_be_new = false;
    std::optional<TensorRecord> shape;
    int64_t bytes = 0;
    // The edit's summary, once the journal keeps the edit without it.
    std::optional<Summary> pooled;
  };

  LiveTensor(const Loader& loader, int64_t snapshot, std::string key);

  // Takes the lock, and loads from the store what `needs` asks for.
  absl::StatusOr<Access> Open(const Needs& needs, Pace& pace);

  // Needs no lock. Frees the contents, unless the tensor is in use just now.
  void TryDropContents();

  // The next four methods need no lock. A tensor has gone once it is out of the cache, where a new
  // object may have taken its place.
  int64_t snapshot() const { return snapshot_; }
  const std::string& key() const { return key_; }
  bool has_gone() const { return has_gone_; }
  void MarkGone() { has_gone_ = true; }

  // Both are null if there is no such tensor.
  const Outline* outline() const { return outline_ ? &*outline_ : nullptr; }
  const std::shared_ptr<StoredIdentity>& identity() const { return identity_; }

  const TensorRecord* record() const { return outline_ ? &outline_->record() : nullptr; }

  // Returns how much memory to reserve for a read of the contents.
  int64_t BytesToRead() const;

  // An edit takes these three calls in order, so that only Append runs under the journal's lock.
  // `birth` is the outline to create the tensor with, if it does not exist.
  Change Prepare(Edit edit, std::optional<Outline> birth) const;
  void Append(Change& change, Journal::Append& append);
  Outline::Placement Apply(const Change& change, bool keep_contents);

  // To be called under the journal's lock, before Append. It fails if an edit that the checks have
  // relied on has been lost since Open.
  absl::Status CheckNothingLost() const;

  // Read and ReadFor need the tensor to exist, and to have been opened with its contents.
  Reading Read(ReadOptions options);
  Reading ReadFor(const Recipe& recipe);  // Reads only what the recipe's range needs.

 private:
  struct Pending {
    std::shared_ptr<PendingCommit> commit;
    std::weak_ptr<Delta> delta;  // Its group frees it, once the commit is over.
  };

  // How the edit before the next one has come, if the next may continue it.
  struct LastEdit {
    std::optional<int64_t> step;
  };

  void ForgetFinishedCommits();
  void Unload();
  absl::Status Verify(Pace& pace);
  absl::Status Load(bool with_contents, Pace& pace);
  bool AwaitWriting(Pace& pace);
  void Measure();

  const Loader& loader_;
  const int64_t snapshot_;
  const std::string key_;
  std::atomic<bool> has_gone_ = false;

  std::mutex mu_;  // Guards all below.
  std::atomic<bool> is_locked_ = false;
  bool is_loaded_ = false;
  std::optional<Outline> outline_;
  std::shared_ptr<StoredIdentity> identity_;
  std::shared_ptr<LeasedContents> contents_;  // Only with an outline.
  std::shared_ptr<RangeMemo> memo_;           // Null until the present contents are read.
  std::vector<Pending> pending_;              // Oldest first.
  std::optional<LastEdit> last_edit_;
  int64_t loaded_through_ = 0;  // It holds every stored delta up to this commit,
  int64_t own_commits_ = 0;     // and so many after it, which have left `pending_`.
  Freshness verified_;
  Quota::Lease memory_;  // For all but the contents.
};

}  // namespace calibrant
