// The stored form of the fields that edits, traces and monitors have in common.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "calibrant/store/piece.pb.h"
#include "common/trace.h"
#include "server/detection/spread.h"

namespace calibrant {

using StoredFloats = google::protobuf::RepeatedField<float>;

void PutLabels(const Labels& labels, store::Source& proto);
Labels LabelsOf(const store::Source& proto);

void PutProfile(const BatchProfile& profile, StoredFloats& floats);
std::optional<BatchProfile> ProfileOf(const StoredFloats& floats);

inline int64_t Nanoseconds(Time time) {
  return time.time_since_epoch() / std::chrono::nanoseconds(1);
}
inline Time TimeOfNanoseconds(int64_t count) { return Time(std::chrono::nanoseconds(count)); }

// Steps begin at 2^62 at most, and count on from there.
inline bool IsStep(int64_t step) { return step >= 0 && step < (int64_t{3} << 61); }

}  // namespace calibrant
