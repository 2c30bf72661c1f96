#include "server/tensors/tensor_cache.h"

#include <string>

namespace calibrant {
namespace {

// Trimming gives up after passing so many tensors that are in use.
constexpr int kMaxSkips = 64;

// Dropping a large scope lets others at the index after each so many tensors.
constexpr size_t kDropsUnderLock = 512;

}  // namespace

std::shared_ptr<LiveTensor> TensorCache::Get(int64_t snapshot, std::string_view key) {
  std::unique_lock lock(mu_);
  if (const auto found = index_.find({snapshot, key}); found != index_.end()) {
    order_.splice(order_.end(), order_, found->second);
    return *found->second;
  }
  auto tensor = std::make_shared<LiveTensor>(loader_, snapshot, std::string(key));
  index_.emplace(Key(snapshot, tensor->key()), order_.insert(order_.end(), tensor));
  lock.unlock();
  Trim();
  return tensor;
}

void TensorCache::Trim() {
  for (int skips = 0; skips < kMaxSkips && memory_.used() > memory_.capacity();) {
    std::unique_lock lock(mu_);
    if (order_.empty()) return;
    const bool is_in_use = order_.front().use_count() > 1;
    const std::shared_ptr<LiveTensor> oldest = order_.front();
    if (is_in_use) {
      order_.splice(order_.end(), order_, order_.begin());
      ++skips;
    } else {
      index_.erase({oldest->snapshot(), oldest->key()});
      order_.pop_front();
    }
    lock.unlock();
    oldest->TryDropContents();
  }
}

void TensorCache::Drop(int64_t snapshot, const KeyRange& keys) {
  for (bool has_more = true; has_more;) {
    Order dropped;  // Destroyed after the lock is released.
    const std::lock_guard lock(mu_);
    const auto end = index_.lower_bound({snapshot, keys.high});
    auto entry = index_.lower_bound({snapshot, keys.low});
    for (; entry != end && dropped.size() < kDropsUnderLock; entry = index_.erase(entry)) {
      (*entry->second)->MarkGone();
      dropped.splice(dropped.end(), order_, entry->second);
    }
    has_more = entry != end;
  }
}

std::vector<int64_t> TensorCache::Snapshots() {
  std::vector<int64_t> snapshots;
  const std::lock_guard lock(mu_);
  for (auto entry = index_.begin(); entry != index_.end() && entry->first.first != kCurrent;
       entry = index_.lower_bound({snapshots.back() + 1, ""})) {
    snapshots.push_back(entry->first.first);
  }
  return snapshots;
}

}  // namespace calibrant
