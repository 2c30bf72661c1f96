#include "server/state/record.h"

#include <algorithm>

#include "absl/strings/cord.h"

namespace calibrant {
namespace {

constexpr const char* kNoSuchNameType = "calibrant/NoSuchName";

}  // namespace

bool CanFollow(const TensorRecord& edited, const TensorRecord& stored) {
  const auto [fewer, channels] = std::minmax(edited.channel_count, stored.channel_count);
  const auto& recipe = edited.settings.recipe ? edited.settings.recipe : stored.settings.recipe;
  return stored.settings.CheckTracksLike(edited.settings).ok() &&
         (fewer == 0 || fewer == channels) && (!recipe || recipe->CheckChannels(channels).ok());
}

absl::Status NoSuchName() {
  absl::Status status = absl::NotFoundError("no such name");
  status.SetPayload(kNoSuchNameType, absl::Cord());
  return status;
}

bool IsNoSuchName(const absl::Status& status) {
  return status.GetPayload(kNoSuchNameType).has_value();
}

}  // namespace calibrant
