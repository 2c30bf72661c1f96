// The ranges that have been searched for in one state of one tensor.
#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/ranges/recipe.h"

namespace calibrant {

// Holds the latest few. Thread-safe.
class RangeMemo {
 public:
  std::optional<Range> Find(const Recipe& recipe) const {
    const std::lock_guard lock(mu_);
    const auto found = std::ranges::find(ranges_, recipe, &Entry::first);
    return found == ranges_.end() ? std::nullopt : std::optional(found->second);
  }

  void Add(const Recipe& recipe, const Range& range) {
    const std::lock_guard lock(mu_);
    if (range.min.size() > kManyChannels) ranges_.clear();
    if (ranges_.size() == kCapacity) ranges_.erase(ranges_.begin());
    ranges_.emplace_back(recipe, range);
  }

 private:
  using Entry = std::pair<Recipe, Range>;
  static constexpr size_t kCapacity = 8;
  static constexpr size_t kManyChannels = 4096;  // Only one range of more is kept.

  mutable std::mutex mu_;
  std::vector<Entry> ranges_;
};

}  // namespace calibrant
