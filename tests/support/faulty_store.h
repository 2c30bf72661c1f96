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
  std::atomic<void (*)()> on_fault = +[] {};  // Called just before one fails.
};

class FaultyStore final : public Store {
 public:
  FaultyStore(std::unique_ptr<Store> store, StoreFaults& faults)
      : Store(std::move(*store)), faults_(faults) {}

  absl::Status Commit(CommitGroup& group) override {
    if (group.tensors.empty()) return Store::Commit(group);
    ++faults_.commit_count;
    if (Take(faults_.lost)) return Unavailable("the disk is on fire");
    RETURN_IF_ERROR(Store::Commit(group));
    return Take(faults_.doubtful) ? Unavailable("the disk did not answer") : absl::OkStatus();
  }

 private:
  bool Take(std::atomic<int>& count) {
    if (count <= 0 || count-- <= 0) return false;
    faults_.on_fault.load()();
    return true;
  }

  StoreFaults& faults_;
};

}  // namespace calibrant
