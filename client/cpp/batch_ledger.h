// What became of batches after their calls had returned.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace calibrant {

// Thread-safe. NoteLate and NoteDropped call the user's `warn`, so their callers hold no lock.
class BatchLedger {
 public:
  explicit BatchLedger(std::function<void(std::string_view)> warn) : warn_(std::move(warn)) {}

  void NoteRefusal(const absl::Status& refusal);

  // The refusals since the last call, as one status with the code of the first.
  absl::Status TakeRefusals();

  // Warns that the tensor has left data out as late, the first time only.
  void NoteLate(const std::string& name);

  // Warns the first time only.
  void NoteDropped(int64_t count, std::string_view cause);

  int64_t dropped_count();

 private:
  const std::function<void(std::string_view)> warn_;

  std::mutex mu_;                       // Guards all below.
  std::vector<absl::Status> refusals_;  // The first few of `refusal_count_`.
  int64_t refusal_count_ = 0;
  std::set<std::string> late_names_;
  int64_t dropped_count_ = 0;
};

}  // namespace calibrant
