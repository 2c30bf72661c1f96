// The server's state: every name and writer, and the commits that store them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/stats.h"
#include "server/access/rights.h"
#include "server/limits/memory_budget.h"
#include "server/registry/tensor_table.h"
#include "server/registry/ticket.h"
#include "server/registry/writer_table.h"
#include "server/store/store.h"

namespace calibrant {

// A change takes effect in memory at once, and joins the open group. One thread
// commits a group at a time, so summaries, refusals and writers' positions are
// always stored together. If a commit fails, all uncommitted state is dropped
// and its tickets fail; writers then resume from what the store has.
//
// Thread-safe. Errors name the tensor, but for Admit's. Unavailable and
// Aborted mean that the caller should try again.
class Registry {
 public:
  struct Options {
    // The longest that a change waits for others, when nobody waits for it.
    std::chrono::milliseconds commit_delay{200};
    Limits limits;
    int64_t cache_bytes = MemoryBudget().cache_bytes();
    std::function<Time()> clock = std::chrono::system_clock::now;
    // Told of each commit, on the committing thread.
    std::function<void(const absl::Status&, std::chrono::duration<double>)> on_commit;
  };

  struct Receipt {
    absl::StatusOr<Effect> effect;  // Or why the batch was refused.
    std::shared_ptr<Ticket> ticket;
    bool congested = false;  // Memory is short: hurry, and send no more until the ticket resolves.
  };

  struct Resumed {
    WriterRecord writer;
    std::vector<RefusedBatch> refusals;
  };

  struct Query {
    std::optional<Recipe> recipe;  // Default the name's.
    bool histogram = false;        // Whether to return the bins.
    std::string snapshot;          // Default the current state.
    bool trace = false;
  };

  Registry(std::unique_ptr<Store> store, Options options);

  // Commits what is left.
  ~Registry();

  // A batch is admitted before its values are gathered, and afterwards applied
  // or refused. Only Apply changes its name, so one that is cut short or turns
  // out wrong leaves no trace. They wait for a commit only if a range needs what that will
  // bring from other servers. An error of Apply or Refuse is not a refusal: the stream must end.
  absl::StatusOr<Admission> Admit(const BatchHeader& header);
  absl::StatusOr<Receipt> Apply(const Position& position, const BatchHeader& header,
                                const Admission& admission, std::optional<Observation> observation);
  absl::StatusOr<Receipt> Refuse(const Position& position, const absl::Status& reason);

  // The plan and the reading for a batch that is not observed. Its errors do not
  // name the tensor.
  absl::StatusOr<std::pair<BatchPlan, Reading>> Inspect(const BatchHeader& header);

  // Has the open group committed as soon as possible.
  void Hurry();

  // These are durable when they return.
  absl::StatusOr<bool> Declare(const std::string& name, const Settings& settings,
                               std::optional<bool> reuse = std::nullopt);
  absl::StatusOr<MergeOutcome> Merge(MergePlan plan);
  absl::StatusOr<Resumed> Resume(const std::string& writer_id, int64_t last_epoch,
                                 int64_t acknowledged, int max_refusals);

  // So are these, which hold up all batches meanwhile. A scope can be restored from the snapshot
  // of one around it. A recursive delete spares a tensor of the scope's own name unless `rights`
  // cover it.
  absl::StatusOr<int64_t> Delete(const std::string& name, bool recursive,
                                 const Rights& rights = Rights::All());
  absl::StatusOr<std::vector<std::string>> DeleteIdleScopes(std::chrono::seconds idle);
  absl::StatusOr<Snapshot> CreateSnapshot(const std::string& scope, const std::string& tag);
  absl::Status DeleteSnapshot(const std::string& scope, const std::string& tag);
  absl::StatusOr<int64_t> Restore(const std::string& scope, const std::string& tag);
  absl::StatusOr<int64_t> LoadBackup(const std::string& path);

  // These see every change made before the call, and all that other servers have committed.
  absl::Status WriteBackup(const std::string& path);
  absl::StatusOr<Stats> Get(const std::string& name, const Query& query);
  absl::StatusOr<Stats> Get(const std::string& name) { return Get(name, Query()); }
  absl::StatusOr<Tensor> Value(const std::string& name, const std::string& snapshot = "");
  absl::StatusOr<std::vector<std::string>> ListKeys(const std::string& scope,
                                                    const std::string& after, int limit,
                                                    const std::string& snapshot = "",
                                                    const Rights& rights = Rights::All());
  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(const std::string& scope,
                                                            int64_t after_id, int limit);
  absl::StatusOr<Comparison> Compare(const std::string& name, const std::string& tag);

  // Likewise, a copy of the name's state. Its errors do not name the tensor.
  absl::StatusOr<Reading> Read(const std::string& name, const std::string& snapshot,
                               bool with_histograms, bool with_trace = false);

  // If `status` says that there is no such name, adds the nearest that may be read.
  absl::Status WithSuggestions(const absl::Status& status, const std::string& name,
                               const Rights& rights);

  // Of the names in memory, as of the last commit or read. Never waits.
  int64_t cache_bytes() const { return cache_bytes_; }

 private:
  // Commits, and runs `change` on the store before anything else can change.
  absl::Status Exclusively(const std::function<absl::Status()>& change);

  // Takes `mu_` once the name can be made as fresh as is wanted.
  std::unique_lock<std::mutex> LockFor(const std::string& name, Freshness wanted);

  // Waits until every change so far is committed or dropped.
  void AwaitCommits();

  // Likewise, for a caller that holds `mu_`. Releases it, and says which.
  absl::Status Sync(std::unique_lock<std::mutex>& lock);

  void CommitLoop();

  // These need `mu_`. CommitOpenGroup needs `commit_mu_` too, and releases `mu_`
  // meanwhile if it is given the lock.
  absl::StatusOr<Receipt> Conclude(const Position& position, bool repeat,
                                   absl::StatusOr<Effect> effect);
  absl::StatusOr<MergeOutcome> ApplyMerge(MergePlan plan, bool scope_has_key);
  absl::StatusOr<MergeRepeat> FindMerge(const MergeMark& mark);
  absl::Status CheckRoom();
  void NoteChange();
  void CommitOpenGroup(std::unique_lock<std::mutex>* lock);
  absl::Status DropUncommitted(const absl::Status& cause);

  const Options options_;
  const std::unique_ptr<Store> store_;

  std::atomic<int64_t> cache_bytes_ = 0;

  std::mutex commit_mu_;  // Held while writing to the store. Taken before `mu_`.
  std::mutex mu_;         // Guards all below.
  std::condition_variable wake_committer_;
  std::condition_variable committed_;
  TensorTable tensors_;
  WriterTable writers_;
  std::vector<MergeMark> merges_;   // Those not yet committed, oldest first.
  std::shared_ptr<Ticket> latest_;  // Of the newest change. Never null.
  bool group_open_ = false;         // Whether `latest_` still takes changes.
  bool hurry_ = false;
  bool stopping_ = false;
  Time next_expiry_;
  Freshness::Clock::time_point next_room_check_;

  std::thread committer_;
};

}  // namespace calibrant
