// The server's state: every name and writer, and the commits that store them.
#pragma once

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
// Thread-safe. Errors name the tensor, but for Admit's, which Refuse completes. Unavailable and
// Aborted mean that the caller should try again.
class Registry {
 public:
  struct Options {
    // The longest that a change waits for others, when nobody waits for it.
    std::chrono::milliseconds commit_delay{200};
    std::function<Time()> clock = std::chrono::system_clock::now;
    // Told of each commit, on the committing thread.
    std::function<void(const absl::Status&, std::chrono::duration<double>)> on_commit;
  };

  struct Receipt {
    absl::StatusOr<Effect> effect;  // Or why the batch was refused.
    std::shared_ptr<Ticket> ticket;
  };

  struct Resumed {
    WriterRecord writer;
    std::vector<RefusedBatch> refusals;
  };

  struct Query {
    std::optional<Recipe> recipe;  // Default the name's.
    bool histogram = false;        // Whether to return the bins.
    std::string snapshot;          // Default the current state.
  };

  Registry(std::unique_ptr<Store> store, Options options);

  // Commits what is left.
  ~Registry();

  // A batch is admitted before its values are gathered, and afterwards applied
  // or refused. Only Apply changes its name, so one that is cut short or turns
  // out wrong leaves no trace. These never wait for a commit. An error of Apply
  // or Refuse is not a refusal: the stream must end.
  absl::StatusOr<Admission> Admit(const BatchHeader& header);
  absl::StatusOr<Receipt> Apply(const Position& position, const BatchHeader& header,
                                const Admission& admission, std::optional<Observation> observation);
  absl::StatusOr<Receipt> Refuse(const Position& position, const std::string& name,
                                 const absl::Status& reason);

  // The plan and the reading for a batch that is not observed. Its errors do not
  // name the tensor.
  absl::StatusOr<std::pair<BatchPlan, Reading>> Inspect(const BatchHeader& header);

  // Has the open group committed as soon as possible.
  void Hurry();

  // These are durable when they return.
  absl::StatusOr<bool> Declare(const std::string& name, const Settings& settings,
                               std::optional<bool> reuse = std::nullopt);
  absl::StatusOr<MergeOutcome> Merge(MergePlan plan);
  absl::StatusOr<int64_t> Delete(const std::string& name, bool recursive);
  absl::StatusOr<Resumed> Resume(const std::string& writer_id, int64_t last_epoch,
                                 int64_t acknowledged, int max_refusals);

  // So are these, which hold up all batches while they copy. A scope can be
  // restored from the snapshot of one around it.
  absl::StatusOr<Snapshot> CreateSnapshot(const std::string& scope, const std::string& tag);
  absl::Status DeleteSnapshot(const std::string& scope, const std::string& tag);
  absl::StatusOr<int64_t> Restore(const std::string& scope, const std::string& tag);

  // These see every change made before the call.
  absl::StatusOr<Stats> Get(const std::string& name, const Query& query);
  absl::StatusOr<Stats> Get(const std::string& name) { return Get(name, Query()); }
  absl::StatusOr<Tensor> Value(const std::string& name, const std::string& snapshot = "");
  absl::StatusOr<std::vector<std::string>> ListKeys(const std::string& scope,
                                                    const std::string& after, int limit,
                                                    const std::string& snapshot = "");
  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(const std::string& scope,
                                                            int64_t after_id, int limit);
  absl::StatusOr<Comparison> Compare(const std::string& name, const std::string& tag);

  // If `status` says that there is no such name, adds the names that are nearest to `name`.
  absl::Status WithSuggestions(const absl::Status& status, const std::string& name);

 private:
  // A copy of the name's state.
  absl::StatusOr<Reading> Read(const std::string& name, const std::string& snapshot,
                               bool with_histograms);

  // Commits, and runs `change` on the store before anything else can change.
  absl::Status Exclusively(const std::function<absl::Status()>& change);

  // Waits until every change so far is committed.
  absl::Status Sync();

  // Likewise, for a caller that holds `mu_`. Releases it.
  absl::Status Sync(std::unique_lock<std::mutex>& lock);

  void CommitLoop();

  // These need `mu_`. CommitOpenGroup needs `commit_mu_` too, and releases `mu_`
  // meanwhile if it is given the lock.
  absl::StatusOr<Receipt> Conclude(const Position& position, bool repeat,
                                   absl::StatusOr<Effect> effect);
  absl::StatusOr<MergeRepeat> FindMerge(const MergeMark& mark);
  void NoteChange();
  absl::Status CommitOpenGroup(std::unique_lock<std::mutex>* lock);
  absl::Status DropUncommitted(const absl::Status& cause);

  const Options options_;
  const std::unique_ptr<Store> store_;

  std::mutex commit_mu_;  // Held while writing to the store. Taken before `mu_`.
  std::mutex mu_;         // Guards all below.
  std::condition_variable wake_committer_;
  TensorTable tensors_;
  WriterTable writers_;
  std::vector<MergeMark> merges_;   // Those not yet committed, oldest first.
  std::shared_ptr<Ticket> latest_;  // Of the newest change. Never null.
  bool group_open_ = false;         // Whether `latest_` still takes changes.
  bool hurry_ = false;
  bool stopping_ = false;
  int64_t generation_ = 0;  // Raised whenever uncommitted state is dropped.
  Time next_expiry_;

  std::thread committer_;
};

}  // namespace calibrant
