// Keeps edits away from the tensors that a delete or a restore is replacing.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <string_view>

#include "absl/base/thread_annotations.h"

namespace calibrant {

// One tensor's key, or all the keys with a prefix. It does not own the text of `path`.
struct Region {
  static Region Key(std::string_view key) { return {key, false}; }
  static Region Scope(std::string_view prefix) { return {prefix, true}; }

  bool Overlaps(const Region& other) const {
    return path == other.path || (is_scope && other.path.starts_with(path)) ||
           (other.is_scope && path.starts_with(other.path));
  }

  std::string_view path;
  bool is_scope;
};

// A reader-writer lock on regions of keys. An edit holds a Pass, and a delete or a restore holds a
// Fence. Regions that do not overlap never wait for each other. Thread-safe.
class Fences {
 public:
  // While a Pass exists, no Fence is held on any part of its region. A thread holds one Pass at
  // most.
  class Pass {
   public:
    Pass(Fences& fences, Region region) : fences_(fences) {
      std::unique_lock lock(fences.mu_);
      fences.changed_.wait(lock, [&] { return !Meets(region, fences.fences_); });
      entry_ = fences.passes_.insert(fences.passes_.end(), region);
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      const std::lock_guard lock(fences_.mu_);
      fences_.passes_.erase(entry_);
      if (!fences_.fences_.empty()) fences_.changed_.notify_all();
    }

   private:
    Fences& fences_;
    std::list<Region>::iterator entry_;
  };

  // A Fence waits for the passes that overlap its region to end, and no such pass begins while it
  // exists.
  class Fence {
   public:
    Fence(Fences& fences, Region region) : fences_(fences) {
      std::unique_lock lock(fences.mu_);
      entry_ = fences.fences_.insert(fences.fences_.end(), region);
      fences.changed_.wait(lock, [&] { return !Meets(region, fences.passes_); });
    }
    Fence(const Fence&) = delete;
    Fence& operator=(const Fence&) = delete;
    ~Fence() {
      const std::lock_guard lock(fences_.mu_);
      fences_.fences_.erase(entry_);
      fences_.changed_.notify_all();
    }

   private:
    Fences& fences_;
    std::list<Region>::iterator entry_;
  };

 private:
  static bool Meets(Region region, const std::list<Region>& others) {
    return std::ranges::any_of(others, [&](const Region& other) { return region.Overlaps(other); });
  }

  std::mutex mu_;
  std::condition_variable changed_;
  std::list<Region> passes_ ABSL_GUARDED_BY(mu_);
  std::list<Region> fences_ ABSL_GUARDED_BY(mu_);
};

}  // namespace calibrant
