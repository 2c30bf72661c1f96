// The block formats. A team of threads finds a block's peaks, and each thread then works out the
// scale and quantizes the values that it has read.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/team.cuh"
#include "kernels/cuda/device/values.cuh"

namespace calibrant::cuda {

__device__ inline BlockFormat FormatOf(const BlockArguments& args) {
  BlockFormat format = args.format;
  if (args.tensor_peak != nullptr) format.SetTensorPeak(*args.tensor_peak);
  return format;
}

// The vectors that a thread holds at once. They lie a team's size apart.
template <typename T>
class Handful {
 public:
  using V = Vector<T>;
  static constexpr int kLoads = kBlockValuesPerThread / V::kSize;

  __device__ Handful(const BlockArguments& args, const TeamBlock& block, uint32_t first_place) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      is_there_[i] = block.Find(first_place + i * block.team_size(), indices_[i]);
      vectors_[i] =
          is_there_[i] ? static_cast<const V*>(args.values.elements.data)[indices_[i]] : V();
    }
  }

  __device__ void Raise(const BlockFormat& format, Peaks& peaks) const {
#pragma unroll
    for (const V& vector : vectors_) {
#pragma unroll
      for (int j = 0; j < V::kSize; ++j) format.Raise(peaks, vector[j]);
    }
  }

  __device__ void Quantize(const BlockArguments& args, const BlockFormat& format,
                           const BlockScale& scale) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (!is_there_[i]) continue;
      float unclamped[V::kSize];
#pragma unroll
      for (int j = 0; j < V::kSize; ++j) unclamped[j] = Unclamped(vectors_[i][j], format, scale);
      const auto value = [&](int j) { return ValueOfLevel(LevelAt(unclamped[j], format), scale); };
      V y;
#pragma unroll
      for (int j = 0; j < V::kSize / 2; ++j) y.SetTwo(j, value(2 * j), value(2 * j + 1));
      static_cast<V*>(args.out)[indices_[i]] = y;
      if (args.clipped == nullptr) continue;
      Vector<uint8_t, V::kSize> flags = {};
#pragma unroll
      for (int j = 0; j < V::kSize; ++j)
        flags.words[j / 4] |= uint32_t{IsClipped(unclamped[j], format)} << 8 * (j % 4);
      reinterpret_cast<decltype(flags)*>(args.clipped)[indices_[i]] = flags;
    }
  }

 private:
  V vectors_[kLoads];
  uint32_t indices_[kLoads];
  bool is_there_[kLoads];
};

// A group fits its team's registers. What a long row or a tile has beyond that is read a second
// time, from the cache.
template <typename T>
__device__ void QuantizeHandfuls(const BlockArguments& args, const BlockFormat& format) {
  ForEachTeamBlock(args, [&](const TeamBlock& block) {
    const uint32_t step = Handful<T>::kLoads * block.team_size();
    uint32_t place = block.member();
    Handful<T> values(args, block, place);
    Peaks peaks;
    for (values.Raise(format, peaks); place + step < block.place_count();) {
      values = Handful<T>(args, block, place += step);
      values.Raise(format, peaks);
    }
    const BlockScale scale = ScaleOf(format, block.Combined(peaks));
    while (true) {
      values.Quantize(args, format, scale);
      if (place < step) break;
      values = Handful<T>(args, block, place -= step);
    }
  });
}

// For aligned blocks of whole vectors, under method minmax. Each branch tells the compiler what it
// needs to decide the tests in scalar/block.h once, and not for every value.
template <typename T>
__device__ void QuantizeBlockVectors(const BlockArguments& args) {
  const auto run = [&](Scaling scaling, bool is_integer, bool symmetric) {
    BlockFormat format = FormatOf(args);
    format.dtype = kDTypeOf<T>;
    format.scaling = scaling;
    format.is_integer = is_integer;
    format.symmetric = symmetric;
    QuantizeHandfuls<T>(args, format);
  };
  const Scaling scaling = args.format.scaling;
  if (!args.format.symmetric) return run(Scaling::kAffine, true, false);
  if (args.format.is_integer) return run(Scaling::kAffine, true, true);
  if (scaling == Scaling::kAffine) return run(Scaling::kAffine, false, true);
  if (scaling == Scaling::kPowerOfTwo) return run(Scaling::kPowerOfTwo, false, true);
  run(scaling, false, true);
}

// Returns whether the statistics count the value.
__device__ inline bool Read(const FilteredValues& values, uint32_t index, float& x) {
  const Offsets at = values.geometry.Locate(0, values.first + index);
  x = Load<void>(values.elements, at.values);
  return IsKept(values.masks, at) && values.valid_range.Holds(x);
}

// For any type, layout and method, and for trials. It takes one value at a time.
__device__ inline void QuantizeAnyBlocks(const BlockArguments& args) {
  const BlockFormat format = FormatOf(args);
  TrialSums trial;
  ForEachTeamBlock(args, [&](const TeamBlock& block) {
    const auto for_each_value = [&](auto visit) {
#pragma unroll 1
      for (uint32_t place = block.member(); place < block.place_count();
           place += block.team_size()) {
        uint32_t index = 0;
        if (!block.Find(place, index)) continue;
        float x = 0;
        const bool counts = Read(args.values, index, x);
        visit(index, x, counts);
      }
    };
    Peaks peaks;
    for_each_value([&](uint32_t /*index*/, float x, bool /*counts*/) { format.Raise(peaks, x); });
    peaks = block.Combined(peaks);
    const auto error_of = [&](const BlockScale& scale) {
      double error = 0;
      for_each_value([&](uint32_t /*index*/, float x, bool /*counts*/) {
        error += WholeSquaredError(x, FakeQuantizeValue(x, format, scale), ErrorUnitOf(peaks));
      });
      return SumOverTeam(args.team_bits, error);
    };
    const BlockScale scale = ChooseScale(format, peaks, block.filled_count(), error_of);
    if (args.scales != nullptr && block.member() == 0 && block.place_count() > 0)
      args.scales[block.number()] = scale;

    for_each_value([&](uint32_t index, float x, bool counts) {
      const float y = FakeQuantizeValue(x, format, scale);
      if (counts) trial.Add(x, y);
      if (args.out == nullptr) return;
      VisitFloatType(format.dtype,
                     [&]<typename T>(T) { static_cast<T*>(args.out)[index] = Narrow<T>(y); });
      if (args.clipped != nullptr)
        args.clipped[index] = IsClipped(Unclamped(x, format, scale), format);
    });
  });
  if (args.trial == nullptr) return;
  trial.bits = trial.count * args.bits_per_value;
  const auto add = [](double& sum, double mine) {
    const double of_all = SumOverTeam(kBlockThreadBits, mine);
    if (threadIdx.x == 0) atomicAdd(&sum, of_all);
  };
  add(args.trial->count, trial.count);
  add(args.trial->signal, trial.signal);
  add(args.trial->noise, trial.noise);
  add(args.trial->bits, trial.bits);
}

__device__ inline void FindPeak(const PeakArguments& args) {
  uint32_t peak = 0;
  for (uint32_t i = blockIdx.x * kBlockThreads + threadIdx.x; i < args.values.geometry.runs;
       i += gridDim.x * kBlockThreads) {
    if (float x = 0; Read(args.values, i, x)) peak = Greater(peak, MagnitudeBits(x));
  }
  peak = GreatestOverTeam(kBlockThreadBits, peak);
  if (threadIdx.x == 0) atomicMax(args.peak, peak);
}

}  // namespace calibrant::cuda
