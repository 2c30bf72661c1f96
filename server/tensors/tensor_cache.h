// The tensors that are in memory.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "server/tensors/live_tensor.h"

namespace calibrant {

// The cache has one LiveTensor for each key, for as long as anyone holds that object. When memory
// is short, the least recently used tensors are evicted. The cache's lock covers only its index: a
// tensor is loaded under its own lock. Thread-safe.
class TensorCache {
 public:
  TensorCache(Store& store, int64_t max_bytes)
      : memory_(max_bytes), loader_(store, memory_, [this] { Trim(); }) {}

  // For readers that bypass the cache. What they load still counts against the cache's memory.
  const Loader& loader() const { return loader_; }

  int64_t bytes() const { return memory_.used(); }

  // The most that one tensor's statistics may take.
  int64_t max_tensor_bytes() const { return memory_.capacity(); }

  // The object for this key, which need not be loaded yet. Counts as a use.
  std::shared_ptr<LiveTensor> Get(int64_t snapshot, std::string_view key);

  // To be called after a tensor has grown.
  void Trim();

  // Forgets tensors that the store no longer has. None of them may have an edit that awaits a
  // commit.
  void Drop(int64_t snapshot, const KeyRange& keys);

  // Returns the ids of the snapshots that have tensors in the cache.
  std::vector<int64_t> Snapshots();

 private:
  using Key = std::pair<int64_t, std::string_view>;  // Views its tensor's.
  using Order = std::list<std::shared_ptr<LiveTensor>>;

  Quota memory_;
  const Loader loader_;
  std::mutex mu_;
  Order order_ ABSL_GUARDED_BY(mu_);  // The least recently used first.
  std::map<Key, Order::iterator> index_ ABSL_GUARDED_BY(mu_);
};

}  // namespace calibrant
