// Keeps two copies of one merge from passing each other.
#pragma once

#include <array>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "server/store/client_rows.h"

namespace calibrant {

// A merge claims its key and its request id from before it asks the store for them until its commit
// is over. So the store's answer is the whole truth. Thread-safe, and must outlive its claims.
class MergeClaims {
 public:
  // Waits for an earlier claim on either. The claim lasts as long as the result.
  std::shared_ptr<void> Claim(const MergeMark& mark) {
    const std::array<std::string, 2> texts = {
        mark.key.empty() ? "" : "key " + MergeEntryKey(mark.prefix, mark.key),
        mark.request_id.empty() ? "" : "request " + mark.request_id};
    std::unique_lock lock(mu_);
    released_.wait(lock,
                   [&] { return !claimed_.contains(texts[0]) && !claimed_.contains(texts[1]); });
    for (const std::string& text : texts) {
      if (!text.empty()) claimed_.insert(text);
    }
    return {this, [texts](MergeClaims* self) { self->Release(texts); }};
  }

 private:
  void Release(const std::array<std::string, 2>& texts) {
    const std::lock_guard lock(mu_);
    for (const std::string& text : texts) claimed_.erase(text);
    released_.notify_all();
  }

  std::mutex mu_;
  std::condition_variable released_;
  std::set<std::string> claimed_ ABSL_GUARDED_BY(mu_);
};

}  // namespace calibrant
