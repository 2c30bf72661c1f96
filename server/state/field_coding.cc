#include "server/state/field_coding.h"

#include <algorithm>

namespace calibrant {

void PutLabels(const Labels& labels, store::Source& proto) {
  for (const auto& [key, value] : labels) {
    proto.add_labels(key);
    proto.add_labels(value);
  }
}

Labels LabelsOf(const store::Source& proto) {
  Labels labels;
  for (int i = 0; i + 1 < proto.labels_size(); i += 2)
    labels.emplace(proto.labels(i), proto.labels(i + 1));
  return labels;
}

void PutProfile(const BatchProfile& profile, StoredFloats& floats) {
  floats.Reserve(1 + BatchProfile::kShares.size());
  floats.Add(profile.zero_share);
  floats.Add(profile.quantiles.begin(), profile.quantiles.end());
}

std::optional<BatchProfile> ProfileOf(const StoredFloats& floats) {
  if (floats.size() != 1 + BatchProfile::kShares.size()) return std::nullopt;
  BatchProfile profile = {floats[0]};
  std::copy(floats.begin() + 1, floats.end(), profile.quantiles.begin());
  return profile;
}

}  // namespace calibrant
