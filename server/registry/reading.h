// A name's state at one moment, and the statistics that it gives.
#pragma once

#include <cstdint>

#include "common/stats.h"
#include "kernels/summary/digest.h"
#include "server/store/store.h"

namespace calibrant {

// A copy, so that ranges are found outside the registry's lock.
struct Reading {
  TensorRecord record;
  Digest digest;
};

// `recipe` fits a tensor of `channel_count` channels, which is 0 if unknown.
// The statistics have a histogram if the digest has one.
Stats StatsOf(const Reading& reading, const Recipe& recipe, int64_t channel_count);

}  // namespace calibrant
