// Reading values: one at a time in any type, or a vector at a time.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/device/arguments.h"
#include "kernels/scalar/convert.h"

namespace calibrant::cuda {

// A thread loads this many values before it sums any. Fewer would leave the memory idle, and more
// would not fit its registers.
inline constexpr int kValuesInFlight = 16;

// The bits of two bfloat16 values, the first in the low half.
using Pair = uint32_t;

// Rounds to nearest, ties to even. A value past the largest bfloat16 becomes an infinity.
__device__ inline Pair RoundToPair(float first, float second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  Pair pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  const auto half = [](float x) { return Narrow<BFloat16>(RoundTo(DType::kBFloat16, x)).bits; };
  return half(first) | Pair{half(second)} << 16;
#endif
}

// Widen, with the GPU's own instruction for float16.
template <typename T>
__device__ float WidenOnDevice(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  }
#endif
  return Widen(x);
}

// Narrow, likewise, for a value that is not infinite.
__device__ inline uint16_t NarrowToHalf(float x) {
#ifdef __CUDA_ARCH__
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(Lesser(Greater(x, -65504.0F), 65504.0F)));
  return half;
#else
  return Narrow<Float16>(x).bits;
#endif
}

// One element as float32. With T = void, the type is looked up as the kernel runs.
template <typename T>
__device__ float Load(const Elements& elements, int64_t index) {
  if constexpr (std::is_void_v<T>) {
    return VisitType(elements.dtype, [&]<typename U>(U) { return Load<U>(elements, index); });
  } else {
    return WidenOnDevice(static_cast<const T*>(elements.data)[index]);
  }
}

__device__ inline bool IsKept(const Mask& mask, int64_t index) {
  const auto keeps = [&]<typename Bits>(Bits) {
    return (static_cast<const Bits*>(mask.data)[index] & mask.value_bits) != 0;
  };
  if (mask.element_bytes == 1) return keeps(uint8_t{});
  if (mask.element_bytes == 2) return keeps(uint16_t{});
  return mask.element_bytes == 4 ? keeps(uint32_t{}) : keeps(uint64_t{});
}

// Whether every mask keeps the position.
__device__ inline bool IsKept(const Mask (&masks)[kMaxMasks], const Offsets& at) {
  bool kept = true;
#pragma unroll
  for (int i = 0; i < kMaxMasks && masks[i].data != nullptr; ++i)
    kept &= IsKept(masks[i], at.masks[i]);
  return kept;
}

// Adjacent values that one instruction loads. They are held as 32-bit words, so that 16-bit values
// stay two to a register.
template <typename T, int kCount = kVectorBytes / sizeof(T)>
struct alignas(kCount * sizeof(T)) Vector {
  using Element = T;
  static constexpr int kSize = kCount;

  uint32_t words[kCount * sizeof(T) / 4];

  __device__ float operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return BitCast<float>(words[i]);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return BitCast<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000);
    } else {
      return WidenOnDevice(T{static_cast<uint16_t>(words[i / 2] >> 16 * (i % 2))});
    }
  }

  // Values 2i and 2i + 1.
  __device__ Pair pair(int i) const {
    if constexpr (std::is_same_v<T, BFloat16>) return words[i];
    return RoundToPair((*this)[2 * i], (*this)[2 * i + 1]);
  }

  // Narrows them as Narrow does, if they are within bfloat16's range or NaN.
  __device__ void SetTwo(int i, float first, float second) {
    if constexpr (std::is_same_v<T, float>) {
      words[2 * i] = BitCast<uint32_t>(first);
      words[2 * i + 1] = BitCast<uint32_t>(second);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      words[i] = RoundToPair(first, second);
    } else {
      words[i] = NarrowToHalf(first) | uint32_t{NarrowToHalf(second)} << 16;
    }
  }
};

// kLoads vectors that lie `stride` vectors apart, all loaded before any is used.
template <typename V, int kLoads>
struct Vectors {
  static constexpr int kValues = kLoads * V::kSize;
  static constexpr int kPairs = V::kSize / 2;  // In one vector.

  const V* first;
  int64_t stride;
  V each[kLoads];

  __device__ Vectors(const V* first, int64_t stride) : first(first), stride(stride) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) each[i] = first[i * stride];
  }

  // Calls visit(i, x) for each value. Its place in its vector is i % V::kSize.
  template <typename Visitor>
  __device__ void ForEachValue(Visitor visit) const {
#pragma unroll
    for (int i = 0; i < kValues; ++i) visit(i, each[i / V::kSize][i % V::kSize]);
  }

  // Values 2i and 2i + 1.
  __device__ Pair pair(int i) const { return each[i / kPairs].pair(i % kPairs); }

  // The rare paths read the values again, from the cache. That keeps their loops small, and their
  // needs out of the registers of the usual path.
  template <typename Visitor>
  __device__ void RereadEachPair(Visitor visit) const {
#pragma unroll 1
    for (int i = 0; i < kLoads; ++i) {
      const V vector = first[i * stride];
#pragma unroll
      for (int j = 0; j < kPairs; ++j) visit(vector.pair(j));
    }
  }

  __device__ float Reread(uint32_t i) const {
    const auto* values =
        reinterpret_cast<const typename V::Element*>(first + i / V::kSize * stride);
    return WidenOnDevice(values[i % V::kSize]);
  }
};

}  // namespace calibrant::cuda
