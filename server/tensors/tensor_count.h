// How many tensors there are, for --max-names.
#pragma once

#include <atomic>
#include <cstdint>

#include "server/journal/journal.h"

namespace calibrant {

// Counting the tensors in the store is slow, so this class follows the server's own changes. An
// occasional recount corrects it for other replicas' changes and for failed commits. Thread-safe.
class TensorCount {
 public:
  TensorCount(Store& store, Journal& journal, const Limits& limits)
      : store_(store), journal_(journal), limits_(limits) {}

  absl::Status CheckRoomFor(int64_t added) {
    is_in_use_ = true;
    return limits_.CheckNames(count_ + added);
  }

  void Add(int64_t added) { count_ += added; }

  absl::Status Recount() {
    const std::lock_guard one_at_a_time(recounting_);
    const int64_t before = count_;
    journal_.Flush();
    ASSIGN_OR_RETURN(const int64_t counted, CountTensors(store_, kCurrent, KeyRange::Under("")));
    // What changed meanwhile may have been counted too, so it needs another look.
    if ((count_ += counted - before) != counted) is_in_use_ = true;
    return absl::OkStatus();
  }

  absl::Status RecountIfInUse() {
    return is_in_use_.exchange(false) ? Recount() : absl::OkStatus();
  }

 private:
  Store& store_;
  Journal& journal_;
  const Limits limits_;
  std::mutex recounting_;
  std::atomic<int64_t> count_ = 0;
  std::atomic<bool> is_in_use_ = false;
};

}  // namespace calibrant
