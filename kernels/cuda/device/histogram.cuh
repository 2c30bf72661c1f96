// Counting bins: most in a block's shared memory, and the rest in the table in global memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/values.cuh"
#include "kernels/scalar/bin.h"

namespace calibrant::cuda {

__device__ inline void AddToTable(uint64_t* table, int bin, uint32_t count) {
  using Word = unsigned long long;  // The only 64-bit integer that atomicAdd takes.
  atomicAdd(reinterpret_cast<Word*>(table + kBinTableZero + bin), Word{count});
}

// One thread's additions to a table. Atomics on one address wait for each other, so zeros and
// repeats of one bin, such as an attention mask's constant, are first counted in registers.
class TableCounter {
 public:
  __device__ explicit TableCounter(uint64_t* table) : table_(table) {}
  TableCounter(const TableCounter&) = delete;
  __device__ ~TableCounter() {
    if (zeros_ > 0) AddToTable(table_, 0, zeros_);
    if (repeats_ > 0) AddToTable(table_, bin_, repeats_);
  }

  __device__ void Add(int bin) {
    if (bin == 0) {
      ++zeros_;
    } else if (bin == bin_) {
      ++repeats_;
    } else {
      if (repeats_ > 0) AddToTable(table_, bin_, repeats_);
      bin_ = bin;
      repeats_ = 1;
    }
  }

 private:
  uint64_t* table_;
  int bin_ = 0;
  uint32_t repeats_ = 0;
  uint32_t zeros_ = 0;
};

// A block's counts of zero and of about 32 binades of each sign, in 32 KiB of shared memory. The
// whole table would not fit there. Only speed depends on where the window lies.
//
// A slot's number has 13 bits: the sign, and the magnitude's distance from the window's start. The
// distances from kWidth up stand for zero. Both halves of a Pair are worked on at once.
class Window {
 public:
  // All the block's threads must construct one, and later call Flush.
  __device__ explicit Window(const SummarizeArguments& args) : start_(ChooseStart(args)) {}

  // Counts the values that are zero or inside the window, and calls stray(x) for each of the
  // others. Returns false, and does nothing, if most are strays, or if some value rounds to no
  // finite bfloat16.
  template <typename Vectors, typename Stray>
  __device__ bool TryAdd(const Vectors& vectors, Stray stray) {
    Pair pairs[Vectors::kValues / 2];
    uint32_t outside = 0;
#pragma unroll
    for (int i = 0; i < Vectors::kValues / 2; ++i) outside |= Outside(pairs[i] = vectors.pair(i));
    if ((outside & Both(kSign)) != 0 && !TakeOutStrays(vectors, stray)) return false;
#pragma unroll
    for (const Pair pair : pairs) {
      const uint32_t slots = SlotsOf(pair);
      // From sm_80 on, a warp's increments by a literal 1 are merged where their addresses agree.
      atomicAdd(&counts()[slots & 0xFFFF], 1U);
      atomicAdd(&counts()[slots >> 16], 1U);
    }
    return true;
  }

  // Returns false, and adds nothing, if the bin is outside the window.
  __device__ bool TryAdd(int bin) {
    const Pair pair = bin < 0 ? kSign - bin : bin;
    if ((Outside(pair) & kSign) != 0) return false;
    atomicAdd(&counts()[SlotsOf(pair) & 0xFFFF], 1U);
    return true;
  }

  // Calls visit(bin, count) for this thread's share of the slots that are not empty.
  template <typename Visitor>
  __device__ void Flush(Visitor visit) const {
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < kSlots; i += kBlockThreads) {
      const uint32_t distance = i % kNegativeSlots;
      const uint32_t count = counts()[i ^ Scramble(start_ + distance)];
      const auto magnitude = static_cast<int>(distance < kWidth ? start_ + distance : 0);
      if (count > 0) visit(i < kNegativeSlots ? magnitude : -magnitude, count);
    }
  }

  __device__ void Flush(uint64_t* table) const {
    Flush([=](int bin, uint32_t count) { AddToTable(table, bin, count); });
  }

 private:
  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kNegativeSlots = 0x1000;
  static constexpr uint32_t kWidth = kNegativeSlots - 32;
  static constexpr uint32_t kSlots = 2 * kNegativeSlots;
  static constexpr int kBinadeBins = 128;
  static constexpr int kBinadesBelowMedian = 19;
  static constexpr uint32_t kSamples = 64;

  __device__ static uint32_t* counts() {
    __shared__ uint32_t counts[kSlots];
    return counts;
  }

  __device__ static constexpr uint32_t Both(uint32_t half) { return half * 0x10001; }

  // Each half's top bit says whether its magnitude is at least `least`, and the bits below say by
  // how much. A magnitude has 15 bits, so nothing carries into the other half.
  __device__ static uint32_t AtLeast(Pair pair, uint32_t least) {
    return (pair & ~Both(kSign)) + Both(kSign - least);
  }

  // Each half's top bit says whether it is neither zero nor inside the window.
  __device__ uint32_t Outside(Pair pair) const {
    return (AtLeast(pair, 1) & ~AtLeast(pair, start_)) | AtLeast(pair, start_ + kWidth);
  }

  // The slot of each half. A value outside the window gets some slot too.
  __device__ uint32_t SlotsOf(Pair pair) const {
    const uint32_t distances = AtLeast(pair, start_);
    return ((distances | ~SignsOf(distances)) & Both(kNegativeSlots - 1)) ^ Scramble(pair);
  }

  // Activations such as GELU's have a few very small values in almost every warp. So strays are
  // counted with the rest, and only they pay for being subtracted here.
  template <typename Vectors, typename Stray>
  __device__ bool TakeOutStrays(const Vectors& vectors, Stray stray) {
    uint32_t not_finite = 0;
    uint32_t strays = 0;
    vectors.RereadEachPair([&](Pair pair) {
      not_finite |= AtLeast(pair, kMaxBin + 1);
      strays = strays >> 1 | (Outside(pair) & Both(kSign));
    });
    strays >>= 16 - Vectors::kValues / 2;  // Bits i and 16 + i now stand for pair i.
    if ((not_finite & Both(kSign)) != 0 || 2 * __popc(strays) > Vectors::kValues) return false;
#pragma unroll 1
    for (; strays != 0; strays &= strays - 1) {
      const uint32_t bit = LowestBit(strays);
      const float x = vectors.Reread(bit % 16 * 2 + bit / 16);
      atomicAdd(&counts()[SlotsOf(RoundToPair(x, 0)) & 0xFFFF], ~0U);
      stray(x);
    }
    return true;
  }

  __device__ static int LowestBit(uint32_t bits) { return __popc(~bits & (bits - 1)); }

  // Fills each half with its top bit.
  __device__ static uint32_t SignsOf(uint32_t halves) {
#ifdef __CUDA_ARCH__
    asm("prmt.b32 %0, %0, 0, 0xBB99;" : "+r"(halves));
    return halves;
#else
    return (halves >> 15 & Both(1)) * 0xFFFF;
#endif
  }

  // The sign's bit of each slot, and five bits to change its lowest five by. Without those, values
  // with few fraction bits, as from FP8, would all fall into a few banks of shared memory.
  __device__ static uint32_t Scramble(Pair pair) { return pair >> 3 & Both(kNegativeSlots | 31); }

  // Clears the counts, and puts the window around the median of the binades that some samples
  // occupy. Each binade counts once, so a constant that fills half the tensor cannot draw it away.
  __device__ static uint32_t ChooseStart(const SummarizeArguments& args) {
    constexpr int kWords = 8;
    __shared__ uint32_t occupied[kWords];
    __shared__ int median;
    if (threadIdx.x < kWords) occupied[threadIdx.x] = 0;
    __syncthreads();
    if (threadIdx.x < kSamples) {
      const uint32_t binade = MagnitudeBits(Sample(args)) >> 23;
      if (binade > 0 && binade < 255) atomicOr(&occupied[binade / 32], 1U << binade % 32);
    }
    for (uint32_t slot = threadIdx.x; slot < kSlots; slot += kBlockThreads) counts()[slot] = 0;
    __syncthreads();
    if (threadIdx.x == 0) median = MedianBit(occupied, /*otherwise=*/127);
    __syncthreads();
    // Small values are commoner than large ones. The window must hold only finite bins.
    return Lesser(Greater(median - kBinadesBelowMedian, 1), 255 - 32) * kBinadeBins;
  }

  // A value of the tensor, from another place for each thread.
  __device__ static float Sample(const SummarizeArguments& args) {
    const auto pick = [](uint32_t odd, uint32_t count) {
      return static_cast<uint32_t>(uint64_t{threadIdx.x * odd} * count >> 32);
    };
    const Geometry& geometry = args.geometry;
    const Offsets run =
        geometry.Locate(pick(0x9E3779B1, geometry.channels), pick(0xC13FA9A9, geometry.runs));
    return Load<void>(args.values, run.values + pick(0x91E10DA5, geometry.run_length));
  }

  template <int kWords>
  __device__ static int MedianBit(const uint32_t (&words)[kWords], int otherwise) {
    int below = 0;
    for (const uint32_t word : words) below += __popc(word);
    below /= 2;
#pragma unroll 1
    for (int i = 0; i < kWords; ++i) {
      for (uint32_t word = words[i]; word != 0; word &= word - 1) {
        if (below-- == 0) return 32 * i + LowestBit(word);
      }
    }
    return otherwise;
  }

  uint32_t start_;  // The least magnitude in the window.
};

}  // namespace calibrant::cuda
