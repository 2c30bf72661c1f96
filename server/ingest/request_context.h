// What a call or a stream works with.
#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "server/core/core.h"

namespace calibrant {

struct RequestContext {
  Core& core;
  Backend& backend;
  Quota& held_memory;        // In bytes.
  int64_t max_tensor_bytes;  // The limit for a batch or a mask that has to be held whole.
  const Rights* rights = &Rights::All();
  Pace::IsCancelled is_cancelled = [] { return false; };

  // For one request, or one batch of a stream.
  Pace NewPace() const { return {core.slow_lane, is_cancelled}; }

  // If `status` says that there is no such name, adds the most similar names that the caller may
  // read.
  absl::Status WithSuggestions(const absl::Status& status, const std::string& name) const {
    return core.queries.WithSuggestions(status, name, *rights);
  }
};

}  // namespace calibrant
