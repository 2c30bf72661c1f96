// A real store whose commits a test can count and make fail.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "kernels/base/status.h"
#include "server/store/store.h"

namespace calibrant {

// Only commits that change a tensor are counted or failed.
struct StoreFaults {
  std::atomic<int> lost = 0;      // So many of the next store nothing, and fail.
  std::atomic<int> doubtful = 0;  // So many of the next store everything, and fail.
  std::atomic<int> commit_count = 0;
};

class FaultyStore final : public Store {
 public:
  FaultyStore(std::unique_ptr<Store> store, StoreFaults& faults)
      : store_(std::move(store)), faults_(faults) {}

  absl::Status Commit(const CommitGroup& group) override {
    if (group.tensors.empty()) return store_->Commit(group);
    ++faults_.commit_count;
    if (Take(faults_.lost)) return Unavailable("the disk is on fire");
    RETURN_IF_ERROR(store_->Commit(group));
    return Take(faults_.doubtful) ? Unavailable("the disk did not answer") : absl::OkStatus();
  }

  absl::StatusOr<int64_t> Delete(std::string_view key, std::string_view prefix) override {
    return store_->Delete(key, prefix);
  }
  absl::StatusOr<SnapshotRecord> CreateSnapshot(std::string_view prefix, std::string_view tag,
                                                Time now) override {
    return store_->CreateSnapshot(prefix, tag, now);
  }
  absl::Status DeleteSnapshot(std::string_view prefix, std::string_view tag) override {
    return store_->DeleteSnapshot(prefix, tag);
  }
  absl::StatusOr<int64_t> Restore(int64_t snapshot, std::string_view prefix) override {
    return store_->Restore(snapshot, prefix);
  }
  absl::StatusOr<std::optional<int64_t>> FindSnapshot(std::string_view key,
                                                      std::string_view tag) override {
    return store_->FindSnapshot(key, tag);
  }
  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(std::string_view prefix, int64_t after,
                                                            int limit) override {
    return store_->ListSnapshots(prefix, after, limit);
  }
  absl::StatusOr<int64_t> LastTensorId() override { return store_->LastTensorId(); }
  absl::StatusOr<std::optional<TensorRecord>> FindTensor(int64_t snapshot,
                                                         std::string_view key) override {
    return store_->FindTensor(snapshot, key);
  }
  absl::StatusOr<std::vector<Window::Row>> LoadWindow(int64_t id) override {
    return store_->LoadWindow(id);
  }
  absl::StatusOr<std::optional<Tensor>> LoadKept(int64_t id) override {
    return store_->LoadKept(id);
  }
  absl::StatusOr<std::vector<std::string>> ListKeys(int64_t snapshot, std::string_view prefix,
                                                    std::string_view after, int limit) override {
    return store_->ListKeys(snapshot, prefix, after, limit);
  }
  absl::StatusOr<MergeRepeat> FindMerge(const MergeMark& mark) override {
    return store_->FindMerge(mark);
  }
  absl::StatusOr<std::optional<WriterRecord>> FindWriter(std::string_view id) override {
    return store_->FindWriter(id);
  }
  absl::StatusOr<std::vector<RefusedBatch>> ListRefusals(std::string_view id, int64_t after,
                                                         int limit) override {
    return store_->ListRefusals(id, after, limit);
  }

 private:
  static bool Take(std::atomic<int>& count) { return count > 0 && count-- > 0; }

  std::unique_ptr<Store> store_;
  StoreFaults& faults_;
};

}  // namespace calibrant
