#include "server/registry/tensor_cache.h"

#include <utility>

#include "common/name.h"

namespace calibrant {
namespace {

// Of a name's record, settings and bookkeeping.
constexpr int64_t kOverheadBytes = 1024;

// An eviction gives up after passing so many names that are in use.
constexpr int kMaxSkips = 64;

}  // namespace

TensorCache::Ptr TensorCache::Find(int64_t snapshot_id, std::string_view key) {
  const auto found = index_.find({snapshot_id, key});
  if (found == index_.end()) return nullptr;
  slots_.splice(slots_.end(), slots_, found->second);
  return found->second->tensor;
}

void TensorCache::Insert(int64_t snapshot_id, const Ptr& tensor) {
  slots_.push_back({snapshot_id, std::string(KeyOf(tensor->state.record().name)), tensor});
  index_.emplace(Key(snapshot_id, slots_.back().key), std::prev(slots_.end()));
  Measure(slots_.back());
}

void TensorCache::Measure(const CachedTensor& tensor) {
  const auto found = index_.find({kCurrent, KeyOf(tensor.state.record().name)});
  if (found != index_.end()) Measure(*found->second);
}

void TensorCache::Remove(std::string_view key) {
  if (const auto found = index_.find({kCurrent, key}); found != index_.end()) Erase(found);
}

void TensorCache::RemoveUnder(std::string_view prefix) {
  const auto end = index_.lower_bound({kCurrent, EndOf(prefix)});
  for (auto entry = index_.lower_bound({kCurrent, prefix}); entry != end;) entry = Erase(entry);
}

void TensorCache::EvictDownTo(int64_t bytes) {
  for (int skips = 0; bytes_ > bytes && !slots_.empty() && skips < kMaxSkips;) {
    if (const Slot& oldest = slots_.front(); oldest.tensor.use_count() == 1) {
      Erase(index_.find({oldest.snapshot_id, oldest.key}));
    } else {
      slots_.splice(slots_.end(), slots_, slots_.begin());
      ++skips;
    }
  }
}

void TensorCache::Measure(Slot& slot) {
  const int64_t now = kOverheadBytes + 2 * std::ssize(slot.key) + slot.tensor->state.Bytes();
  bytes_ += now - std::exchange(slot.bytes, now);
}

TensorCache::Index::iterator TensorCache::Erase(Index::iterator entry) {
  const auto slot = entry->second;
  slot->tensor->gone = true;
  bytes_ -= slot->bytes;
  entry = index_.erase(entry);
  slots_.erase(slot);
  return entry;
}

}  // namespace calibrant
