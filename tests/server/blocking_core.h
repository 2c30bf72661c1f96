// A server's core whose calls return once they are durable, and whose upkeep runs when asked.
#pragma once

#include "server/core/core.h"
#include "server/store/sweep_rows.h"
#include "server/tensors/folder.h"
#include "tests/support/status_matchers.h"

namespace calibrant {

class BlockingCore {
 public:
  BlockingCore(std::unique_ptr<Store> store, const Core::Options& options)
      : core_(Must(Core::Open(std::move(store), options))) {}

  Core& parts() { return *core_; }
  Store& store() { return *core_->store; }

  absl::StatusOr<bool> Declare(const std::string& name, const Settings& settings,
                               std::optional<bool> reuse = std::nullopt) {
    return Durable(core_->editor.Declare(name, settings, reuse));
  }
  absl::StatusOr<MergeOutcome> Merge(MergePlan plan) {
    return Durable(core_->editor.Merge(std::move(plan)));
  }
  absl::StatusOr<Journal::Resumed> Resume(const std::string& id, int64_t last_epoch,
                                          int64_t acknowledged, int max_refusals) {
    return Durable(core_->journal.Resume(id, last_epoch, acknowledged, max_refusals));
  }

  absl::StatusOr<Stats> Get(const std::string& name, const Queries::GetOptions& options = {}) {
    Pace pace;
    return core_->queries.Get(name, options, pace);
  }
  absl::StatusOr<Tensor> Value(const std::string& name, const std::string& snapshot = "") {
    return core_->queries.Value(name, snapshot);
  }
  absl::StatusOr<std::vector<std::string>> ListKeys(const std::string& scope,
                                                    const std::string& after, int limit,
                                                    const std::string& snapshot = "") {
    return core_->queries.ListKeys(scope, after, limit, snapshot);
  }

  absl::StatusOr<int64_t> Delete(const std::string& name, bool recursive) {
    absl::StatusOr<int64_t> count = core_->scopes.Delete(name, recursive);
    RETURN_IF_ERROR(core_->queries.WithSuggestions(count.status(), name, Rights::All()));
    return count;
  }
  absl::StatusOr<Snapshot> CreateSnapshot(const std::string& scope, const std::string& tag) {
    return core_->scopes.CreateSnapshot(scope, tag);
  }
  absl::Status DeleteSnapshot(const std::string& scope, const std::string& tag) {
    return core_->scopes.DeleteSnapshot(scope, tag);
  }
  absl::StatusOr<int64_t> Restore(const std::string& scope, const std::string& tag) {
    Pace pace;
    return core_->scopes.Restore(scope, tag, pace);
  }

  // Whether or not it is due.
  absl::StatusOr<int> Fold(const std::string& key) {
    Pace pace;
    return FoldTensors(core_->cache.loader(), std::array{std::make_shared<StoredIdentity>(key)},
                       pace);
  }
  absl::StatusOr<int> FoldWhatIsDue() {
    Pace pace;
    return FoldTensors(core_->cache.loader(), core_->journal.TakeDueFolds(), pace);
  }
  absl::StatusOr<bool> SweepSome() { return calibrant::SweepSome(store(), Now()); }
  void SweepAll() {
    while (Must(SweepSome())) {
    }
  }
  void ForgetExpiredClients() { EXPECT_OK(calibrant::ForgetExpiredClients(store(), Now())); }

  // In `entries`, `pieces`, `blocks` and `sweeps` together.
  int64_t CountRows() {
    return Must(
        store().ReadInt("SELECT (SELECT count(*) FROM entries) + (SELECT count(*) FROM pieces) + "
                        "(SELECT count(*) FROM blocks) + (SELECT count(*) FROM sweeps)"));
  }
  int64_t CountBlocks() { return Must(store().ReadInt("SELECT count(*) FROM blocks")); }

 private:
  template <typename T>
  static absl::StatusOr<T> Durable(const absl::StatusOr<AfterCommit<T>>& pending) {
    return pending.ok() ? pending->Wait() : pending.status();
  }

  Time Now() const { return core_->options.journal.clock(); }

  std::unique_ptr<Core> core_;
};

}  // namespace calibrant
