// The unit of work of a back end.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor/channel_layout.h"
#include "kernels/tensor/dtype.h"

namespace calibrant {

// Consecutive values of a row-major tensor: all of it, or one chunk, which may
// start and end anywhere.
struct Slice {
  DType dtype = DType::kFloat32;
  const void* data = nullptr;  // Aligned for one element.
  int64_t count = 0;
  int64_t first = 0;  // The position of data[0] in the tensor.
  ChannelLayout layout;

  int64_t bytes() const { return count * SizeOf(dtype); }

  const void* At(int64_t index) const {
    return static_cast<const std::byte*>(data) + index * SizeOf(dtype);
  }

  // Up to `length` values from `index` on.
  Slice Sub(int64_t index, int64_t length) const {
    return {dtype, At(index), Lesser(length, count - index), first + index, layout};
  }

  // Where this slice's part of `whole` lies in an array that parallels it.
  template <typename Void>
  Void* Within(const Slice& whole, Void* array) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return static_cast<Byte*>(array) + (first - whole.first) * SizeOf(dtype);
  }

  // Calls visit(channel, run) for each stretch of one channel, in order and in
  // parts of at most `limit` values.
  template <typename Visitor>
  void ForEachRun(int64_t limit, Visitor&& visit) const {
    for (int64_t index = 0; index < count;) {
      const Slice run = Sub(index, layout.RunAt(first + index, limit));
      visit(layout.ChannelAt(run.first), run);
      index += run.count;
    }
  }
};

}  // namespace calibrant
