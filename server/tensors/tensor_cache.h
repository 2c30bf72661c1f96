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

// There is one object for each key, for as long as anyone holds it. The least recently used make
// room. Its lock covers only the index: a tensor is loaded under its own. Thread-safe.
class TensorCache {
 public:
  TensorCache(Store& store, int64_t max_bytes)
      : memory_(max_bytes), loader_(store, memory_, [this] { Trim(); }) {}

  // For readers that go past the cache. What they load counts against its memory all the same.
  const Loader& loader() const { return loader_; }

  int64_t bytes() const { return memory_.used(); }

  // The most that one tensor's statistics may take.
  int64_t max_tensor_bytes() const { return memory_.capacity(); }

  // The object for this key, which need not be loaded yet. Counts as a use.
  std::shared_ptr<LiveTensor> Get(int64_t snapshot, std::string_view key);

  // To be called after a tensor has grown.
  void Trim();

  // Forgets the tensors that the store no longer has. They have no edit that awaits a commit.
  void Drop(int64_t snapshot, const KeyRange& keys);

  // The snapshots that it has tensors of.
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
