// A row-major tensor seen as [outer, channel, inner].
#pragma once

#include <cstdint>

#include "kernels/base/host_device.h"

namespace calibrant {

// Positions are flat indices. The default puts the whole tensor in one channel.
struct ChannelLayout {
  int64_t channels = 1;
  int64_t inner = 1;

  CALIBRANT_HOST_DEVICE int64_t ChannelAt(int64_t position) const {
    return position / inner % channels;
  }

  // How many values from `position` on share its channel, up to `limit`.
  CALIBRANT_HOST_DEVICE int64_t RunAt(int64_t position, int64_t limit) const {
    return channels == 1 ? limit : Lesser(inner - position % inner, limit);
  }

  // Whether runs are shorter than `length`. Kernels then work by columns.
  CALIBRANT_HOST_DEVICE bool RunsShorterThan(int64_t length) const {
    return channels > 1 && inner < length;
  }

  // The least row width, from `minimum` up, that keeps each column in one
  // channel.
  CALIBRANT_HOST_DEVICE int64_t RowWidth(int64_t minimum) const {
    return CeilDiv(minimum, channels * inner) * channels * inner;
  }
};

}  // namespace calibrant
