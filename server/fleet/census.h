// Makes one survey's rows, from the last survey's and from what has changed.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "server/fleet/survey.h"

namespace calibrant {

// A row is one tensor's TensorHealth. It is assessed anew if its tensor, or the newest snapshot
// that holds the tensor, has changed. Tensors that do not fit in `max_bytes` are left out. Call
// either OfAll or OfChanges, and only once.
class Census {
 public:
  using Views = std::map<std::string, std::shared_ptr<const ScopeView>, std::less<>>;  // By prefix.

  // `next` must already have its snapshots, and the census records in it how much memory the rows
  // take. All arguments must outlive the census.
  Census(const Loader& loader, const Survey& last, Survey& next, int64_t max_bytes,
         const std::function<bool()>& pause, Pace& pace);

  absl::StatusOr<Views> OfAll();

  // Use this if tensors have only been edited, and not deleted or restored, since the commit
  // `since`.
  absl::StatusOr<Views> OfChanges(int64_t since);

 private:
  absl::Status Add(const TensorVersion& tensor, ScopeView::Rows& rows);
  absl::StatusOr<ScopeView::Rows> Updated(const ScopeView::Rows& old_rows,
                                          std::span<const TensorVersion> changes);
  std::shared_ptr<const ScopeView> ViewOf(const std::string& prefix, ScopeView::Rows rows) const;

  // The newest snapshot that holds `key`, or null.
  const SnapshotRecord* BaselineFor(std::string_view key) const;

  const Loader& loader_;
  const Survey& last_;
  Survey& next_;
  const int64_t max_bytes_;
  const std::function<bool()>& pause_;
  Pace& pace_;
  bool keeps_scopes_ = false;  // The last survey's scopes are counted already.
  std::map<std::string, const SnapshotRecord*, std::less<>> baselines_;  // By prefix.
};

}  // namespace calibrant
