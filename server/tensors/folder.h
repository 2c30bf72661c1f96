// Keeps tensors quick to load, by folding their deltas into new bases.
#pragma once

#include <memory>
#include <span>

#include "server/journal/delta.h"
#include "server/tensors/loader.h"

namespace calibrant {

// It works on the store alone, and takes no tensor's lock. Returns how many folds it has made. A
// tensor that is passed over, as when another replica folds it first, is due again after its next
// commits. An error is the store's, or else the first tensor's that could not be read.
absl::StatusOr<int> FoldTensors(const Loader& loader,
                                std::span<const std::shared_ptr<StoredIdentity>> identities,
                                Pace& pace);

}  // namespace calibrant
