// Which values enter the statistics.
#pragma once

#include <cfloat>

#include "kernels/base/host_device.h"
#include "kernels/scalar/convert.h"

namespace calibrant {

// A closed interval. It never holds an infinity, whatever its ends.
struct ValidRange {
  float min = -FLT_MAX;
  float max = FLT_MAX;

  CALIBRANT_HOST_DEVICE bool Holds(float x) const {
    return min <= x && x <= max && MagnitudeBits(x) < kInfinityBits;
  }
  bool operator==(const ValidRange&) const = default;
};

enum class ValueKind { kCounted, kNan, kInfinite, kExcluded };

CALIBRANT_HOST_DEVICE inline ValueKind Classify(float x, ValidRange valid) {
  if (valid.Holds(x)) return ValueKind::kCounted;
  if (IsNan(x)) return ValueKind::kNan;
  return MagnitudeBits(x) == kInfinityBits ? ValueKind::kInfinite : ValueKind::kExcluded;
}

}  // namespace calibrant
