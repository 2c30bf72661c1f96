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

// Who sent an edit, and when it arrived.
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
  // Sets `summary`, and the fields that describe it. Set `step` first.
  void SetSummary(Summary values) {
    total = values.Total();
    channel_count = std::ssize(values.channels);
    if (step) profile = BatchProfile::Of(values, total);
    if (HasValues()) summary = std::move(values);
  }

  // An edit without values does not count as a step, and does not settle the channel count.
  bool HasValues() const { return total.total() > 0; }

  // Returns roughly how many bytes of memory the edit takes.
  int64_t Bytes() const {
    int64_t bytes = int64_t{sizeof(Edit)} + BytesOf(summary) + description.Bytes();
    for (const EncodedTile& tile : tiles)
      bytes += 2 * std::ssize(tile.block);  // A delta copies it.
    return bytes + (kept ? std::ssize(kept->data) : 0);
  }

  std::optional<Recipe> recipe;  // The tensor's new default recipe.
  Description description;       // The fields to add to the tensor's description.
  std::optional<int64_t> step;   // Default the step after the tensor's newest.
  Arrival arrival;

  Moments total;  // Of all channels.
  int64_t channel_count = 0;
  std::optional<BatchProfile> profile;  // Present only if `step` is.
  Summary summary;  // May be empty, if it was merged into an earlier edit's summary.

  // Whether the edit adds to the step of the previous edit, in the same commit. The two are then
  // stored as one.
  bool continues = false;

  // For keep_last: the batch, and the token of the piece that will hold it. The batch has no data
  // if it is too large to keep.
  std::shared_ptr<const Tensor> kept;
  int64_t kept_token = 0;

  std::vector<EncodedTile> tiles;  // Tiles go only to the store, and never into Contents.
};

}  // namespace calibrant
