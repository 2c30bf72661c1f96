// A monitor in the store, and the parts of it that a delta's edits share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "calibrant/store/piece.pb.h"
#include "server/detection/monitor.h"

namespace calibrant {

using StoredFloats = google::protobuf::RepeatedField<float>;

std::string EncodeMonitor(const Monitor& monitor);

// Safe on any bytes, and gives DataLoss for damage.
absl::StatusOr<Monitor> DecodeMonitor(std::string_view bytes);

void PutLabels(const Labels& labels, store::Source& proto);
Labels LabelsOf(const store::Source& proto);

void PutProfile(const Profile& profile, StoredFloats& floats);
std::optional<Profile> ProfileOf(const StoredFloats& floats);

inline int64_t Nanoseconds(Time time) {
  return time.time_since_epoch() / std::chrono::nanoseconds(1);
}
inline Time TimeOfNanoseconds(int64_t count) { return Time(std::chrono::nanoseconds(count)); }

// Steps begin at 2^62 at most, and count on from there.
inline bool IsStep(int64_t step) { return step >= 0 && step < (int64_t{3} << 61); }

}  // namespace calibrant
