// The names that are in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/registry/freshness.h"
#include "server/registry/tensor_state.h"

namespace calibrant {

struct CachedTensor {
  TensorState state;  // What the store had, and all edits since.
  Freshness checked;
  std::vector<Edit> edits;   // Those of the open group, if the store is shared.
  bool changed = false;      // In the open group.
  bool committing = false;   // In the group that is being stored.
  bool must_be_new = false;  // Its commit fails if another server has created it.
  bool gone = false;         // No longer in the cache.
};

// Evicts the least recently used names, but never one that is held elsewhere. Not thread-safe.
class TensorCache {
 public:
  using Ptr = std::shared_ptr<CachedTensor>;

  // Null if it is not here. Counts as a use.
  Ptr Find(int64_t snapshot_id, std::string_view key);
  void Insert(int64_t snapshot_id, const Ptr& tensor);

  // To be called when a current name's size has changed.
  void Measure(const CachedTensor& tensor);

  // These mark current names as gone.
  void Remove(std::string_view key);
  void RemoveUnder(std::string_view prefix);

  void EvictDownTo(int64_t bytes);

  int64_t bytes() const { return bytes_; }

 private:
  using Key = std::pair<int64_t, std::string_view>;  // Views its slot's text.

  struct Slot {
    int64_t snapshot_id;
    std::string key;
    Ptr tensor;
    int64_t bytes = 0;
  };
  using Index = std::map<Key, std::list<Slot>::iterator>;

  void Measure(Slot& slot);
  Index::iterator Erase(Index::iterator entry);

  std::list<Slot> slots_;  // The least recently used first.
  Index index_;
  int64_t bytes_ = 0;
};

}  // namespace calibrant
