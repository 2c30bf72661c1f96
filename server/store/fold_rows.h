// Replaces a tensor's base and deltas by one new base.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "server/store/tensor_rows.h"

namespace calibrant {

// A fold changes no answer, so it need not be durable, and replicas may race to make it. Aborted
// means that the tensor has gone, or that another fold has come first.
struct Fold {
  Fold(std::string key, const StoredTensor& stored, int64_t kept_token);

  std::string key;
  int64_t tensor_id;
  int64_t first_number;  // Of the oldest piece that it replaces,
  int64_t first_token;   // which stands for all of them.
  int64_t kept_token;    // The one kept batch that stays.
  NewPiece base;
  bool is_staged = false;
};

// Moves the blocks that the base has so far into the store, so that a large one takes many short
// writes. If the fold is never published, the tensor's next fold deletes them.
absl::Status StageFold(Store& store, Fold& fold);

// Makes all the folds or none, and deletes the pieces that no snapshot needs.
absl::Status PublishFolds(Store& store, std::span<const Fold> folds);

}  // namespace calibrant
