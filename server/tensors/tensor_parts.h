// What a change to tensors works on.
#pragma once

#include "server/tensors/fences.h"
#include "server/tensors/merge_claims.h"
#include "server/tensors/tensor_cache.h"
#include "server/tensors/tensor_count.h"

namespace calibrant {

// The Core owns them all.
struct TensorParts {
  Store& store;
  Journal& journal;
  TensorCache& cache;
  Fences& fences;
  MergeClaims& claims;
  TensorCount& count;
};

}  // namespace calibrant
