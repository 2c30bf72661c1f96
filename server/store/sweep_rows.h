// Removes the rows that nobody can read any more.
//
// A row of `sweeps` stands for a range of entries. If it has a commit's number, the entries that
// were born before that commit count as dead from then on, and those that it has staged as born.
// A sweep writes this into the entries, a few at a time, and deletes those that no snapshot holds.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/store/rows.h"

namespace calibrant {

// In a write that has taken a commit number: the entries die with it.
absl::Status EraseEntries(SqlConnection& db, int64_t kind, const KeyRange& keys);

// In any write: the entries stay as they are, but may have pieces that nobody needs.
absl::Status RequestSweep(SqlConnection& db, int64_t kind, const KeyRange& keys);

// Takes one step of one sweep, and returns whether there was any. Replicas may do so at once.
absl::StatusOr<bool> SweepSome(Store& store, Time now);

// A piece that neither its tensor nor any snapshot needs.
struct UnneededPiece {
  int64_t tensor_id;
  int64_t retired;
  int64_t number;
  int64_t token;
  int64_t block_count;
  int64_t bytes;
};

// Appends to `garbage` the unneeded pieces of the tensors among `keys`, except for pieces that were
// retired before commit `since`.
absl::Status ListUnneededPieces(Store& store, const KeyRange& keys, int64_t since,
                                std::vector<UnneededPiece>& garbage);
absl::Status DeleteUnneededPieces(Store& store, std::span<const UnneededPiece> garbage);

}  // namespace calibrant
