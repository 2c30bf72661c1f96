// The server's state and its rules, put together without a network.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "server/queries/queries.h"
#include "server/scopes/scopes.h"
#include "server/tensors/editor.h"

namespace calibrant {

// Core only owns the parts, each of which uses only the parts declared before it. Destroying it
// commits the changes that are still pending. Its only thread is the journal's; Upkeep does the
// background work.
struct Core {
  struct Options {
    Limits limits;
    MemoryBudget memory;
    int slow_cores = 1;        // How many cores searches, exports and large reads may use.
    Journal::Options journal;  // Open sets its `limits` and `max_bytes` from the fields above.
  };

  static absl::StatusOr<std::unique_ptr<Core>> Open(std::unique_ptr<Store> store, Options options) {
    options.journal.limits = options.limits;
    options.journal.max_bytes = options.memory.journal_bytes();
    std::unique_ptr<Core> core(new Core(std::move(store), std::move(options)));
    RETURN_IF_ERROR(core->tensor_count.Recount());
    return core;
  }

  const Options options;
  const std::unique_ptr<Store> store;
  SlowLane slow_lane{options.slow_cores, options.memory.read_bytes()};
  TensorCache cache{*store, options.memory.cache_bytes()};
  Fences fences;
  MergeClaims merge_claims;
  Journal journal{*store, options.journal};  // Its groups hold tensors and claims.
  TensorCount tensor_count{*store, journal, options.limits};
  const TensorParts parts = {*store, journal, cache, fences, merge_claims, tensor_count};
  Editor editor{parts, options.limits, options.journal.clock};
  Queries queries{*store, journal, cache};
  Scopes scopes{parts, options.limits, options.journal.clock};

 private:
  Core(std::unique_ptr<Store> store, Options options)
      : options(std::move(options)), store(std::move(store)) {}
};

}  // namespace calibrant
