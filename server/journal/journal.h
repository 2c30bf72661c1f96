// Gathers changes into groups, and makes each group durable in one commit.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "server/journal/group.h"
#include "server/journal/store_health.h"
#include "server/limits/memory_budget.h"

namespace calibrant {

// One thread commits an EditGroup while the next group is open to changes. A batch's edit and its
// writer's position join one group, so they are always stored together. If a commit fails, the open
// group fails too, since its changes build on the failed ones. Each LiveTensor and Writer notices
// the failure by itself, and reads the store again.
//
// The journal's lock is held only to append. Thread-safe.
class Journal {
 public:
  struct Options {
    // The longest that a group stays open to gather changes, unless CommitNow is called.
    std::chrono::milliseconds commit_delay{200};
    // How often the store is checked while no batch is committed.
    std::chrono::milliseconds check_period{1000};
    int64_t max_bytes = MemoryBudget().journal_bytes();
    Limits limits;
    std::function<Time()> clock = std::chrono::system_clock::now;
    // Called on the committing thread with the outcome and the duration of each commit.
    std::function<void(const absl::Status&, std::chrono::duration<double>)> on_commit;
  };

  struct Resumed {
    WriterRecord writer;
    std::vector<RefusedBatch> refusals;
  };

  // Holds the journal's lock. All that is added through one Append is committed together.
  class Append {
   public:
    explicit Append(Journal& journal) : journal_(journal), lock_(journal.mu_) {}

    // Returns the commit that will store what is added.
    const std::shared_ptr<PendingCommit>& commit() { return journal_.OpenGroup().commit; }

    // Moves the stream's writer, if it has one, past a batch that IsRepeat has found to be new.
    // Call it before adding anything else, because an error ends the stream.
    absl::Status Advance(const StreamPosition& position, const absl::Status& verdict);

    void Add(std::shared_ptr<Delta> delta);
    void Add(MergeMark mark);
    void Hold(std::shared_ptr<void> object);
    void CountBytes(int64_t bytes);

    // Whether so much awaits a commit that the caller should send nothing more until the commit is
    // over.
    bool congested() const;

   private:
    friend class Journal;

    void Join(const std::shared_ptr<Writer>& writer);

    Journal& journal_;
    std::unique_lock<std::mutex> lock_;
  };

  Journal(Store& store, Options options);

  // Commits what is left.
  ~Journal();

  const StoreHealth& health() const { return health_; }

  // Returns when a commit last conflicted with another server's change. Any tensor that was loaded
  // before then may be stale too.
  std::chrono::steady_clock::time_point last_conflict() const { return last_conflict_; }

  // Returns the one Writer for this id. Its state is read from the store when it is first needed.
  std::shared_ptr<Writer> OpenWriter(const std::string& id);

  // Whether the batch has been seen before. An error ends the stream.
  absl::StatusOr<bool> IsRepeat(const StreamPosition& position);

  // Raises the writer's epoch, and gives its refusals after the position `acknowledged`.
  absl::StatusOr<AfterCommit<Resumed>> Resume(const std::string& writer_id, int64_t last_epoch,
                                              int64_t acknowledged, int max_refusals);

  // Returns the commit after which a stream may acknowledge a batch that adds nothing to the
  // journal, because it is a repeat or has no writer. An error ends the stream.
  absl::StatusOr<std::shared_ptr<PendingCommit>> CommitCovering(const StreamPosition& position);

  // Has the open group committed as soon as possible.
  void CommitNow();

  // Waits until every change so far is stored or lost.
  void Flush();

  // The tensors whose deltas have grown enough for a fold, since the last call.
  std::vector<std::shared_ptr<StoredIdentity>> TakeDueFolds();

 private:
  // These methods need `mu_`. A method that takes `lock` releases it while it works.
  EditGroup& OpenGroup();
  std::shared_ptr<PendingCommit> Latest();  // Of the newest change, or one that is over.
  absl::Status Load(Writer& writer, bool even_if_known, std::unique_lock<std::mutex>& lock);
  void CommitOpenGroup(std::unique_lock<std::mutex>& lock);

  void CommitLoop();

  Store& store_;
  const Options options_;
  StoreHealth health_;
  std::atomic<std::chrono::steady_clock::time_point> last_conflict_{};

  std::mutex mu_;
  std::condition_variable wake_committer_;
  std::optional<EditGroup> open_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<PendingCommit> latest_ ABSL_GUARDED_BY(mu_);
  int64_t writing_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  bool commits_now_ ABSL_GUARDED_BY(mu_) = false;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  std::map<std::string, std::weak_ptr<Writer>> writers_ ABSL_GUARDED_BY(mu_);
  size_t writers_to_prune_at_ ABSL_GUARDED_BY(mu_) = 0;
  std::vector<std::shared_ptr<StoredIdentity>> due_folds_ ABSL_GUARDED_BY(mu_);

  std::thread committer_;
};

}  // namespace calibrant
