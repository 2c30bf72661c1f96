// What code needs in order to be shared between the CPU and the GPU.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define CALIBRANT_HOST_DEVICE __host__ __device__
#else
#define CALIBRANT_HOST_DEVICE
#endif

namespace calibrant {

template <typename To, typename From>
CALIBRANT_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

CALIBRANT_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// std::min and std::max are host functions to nvcc.
template <typename T>
CALIBRANT_HOST_DEVICE constexpr T Lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
CALIBRANT_HOST_DEVICE constexpr T Greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace calibrant
