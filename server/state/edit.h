// What one batch, merge or declaration does to one tensor.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/description.h"
#include "common/trace.h"
#include "kernels/ranges/recipe.h"
#include "kernels/summary/summary.h"
#include "kernels/tensor/tensor.h"
#include "server/detection/spread.h"

namespace calibrant {

// Who is sending, and when it arrives.
struct Arrival {
  std::shared_ptr<const Labels> labels;  // Null for none.
  Time time;
};

// A tile of second moments, as its block in the store.
struct EncodedTile {
  int32_t number = 0;
  std::string block;
};

// A tensor's state is its edits, applied in the order of their commits.
struct Edit {
  // Sets `summary`, and the fields that describe it. It needs `step`.
  void SetSummary(Summary values) {
    total = values.Total();
    channel_count = std::ssize(values.channels);
    if (step) profile = BatchProfile::Of(values, total);
    if (HasValues()) summary = std::move(values);
  }

  // An edit without values is no step, and settles no channel count.
  bool HasValues() const { return total.total() > 0; }

  // Roughly, in memory.
  int64_t Bytes() const {
    int64_t bytes = int64_t{sizeof(Edit)} + BytesOf(summary) + description.Bytes();
    for (const EncodedTile& tile : tiles)
      bytes += 2 * std::ssize(tile.block);  // A delta copies it.
    return bytes + (kept ? std::ssize(kept->data) : 0);
  }

  std::optional<Recipe> recipe;  // The tensor's new default.
  Description description;       // What it adds to the tensor's.
  std::optional<int64_t> step;   // Default the next.
  Arrival arrival;

  Moments total;  // Of all channels.
  int64_t channel_count = 0;
  std::optional<BatchProfile> profile;  // Only with a step.
  Summary summary;                      // May be left out, if an earlier edit's holds it.

  // It adds to the step of the edit before it, in the same commit. The two are stored as one.
  bool continues = false;

  // For keep_last: the batch, without its data if it is too large, and the piece that will hold it.
  std::shared_ptr<const Tensor> kept;
  int64_t kept_token = 0;

  std::vector<EncodedTile> tiles;  // They go to the store alone, and never into Contents.
};

}  // namespace calibrant
