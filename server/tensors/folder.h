// Keeps tensors quick to load, by folding their deltas into new bases.
#pragma once

#include <memory>
#include <span>

#include "server/journal/delta.h"
#include "server/tensors/loader.h"

namespace calibrant {

// Folds the deltas of each tensor in `identities`, and returns how many folds it made. It works on
// the store alone, and takes no tensor's lock. A tensor that is skipped, as when another replica
// folds it first, is due again after its next commits. An error is either a failure of the store,
// or that of the first tensor that could not be read.
absl::StatusOr<int> FoldTensors(const Loader& loader,
                                std::span<const std::shared_ptr<StoredIdentity>> identities,
                                Pace& pace);

}  // namespace calibrant
