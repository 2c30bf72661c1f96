// What a call or a stream works with.
#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "server/access/rights.h"
#include "server/limits/quota.h"
#include "server/registry/registry.h"

namespace calibrant {

struct RequestContext {
  Registry& registry;
  Backend& backend;
  Quota& held_memory;        // In bytes.
  int64_t max_tensor_bytes;  // Of a tensor or mask that has to be held.
  const Rights* rights = &Rights::All();

  // If `status` says that there is no such name, adds the nearest that the caller may read.
  absl::Status WithSuggestions(const absl::Status& status, const std::string& name) const {
    return registry.WithSuggestions(status, name, *rights);
  }
};

}  // namespace calibrant
