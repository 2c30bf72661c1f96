// The fixture of the tests that run over every back end and instruction set.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {

// Seeded.
class RandomValues {
 protected:
  // From `low` to `high`, both included.
  int64_t Uniform(int64_t low, int64_t high);

  std::vector<float> Normal(int64_t count, float mean = 0, float sigma = 1);

  // Normal values, of which half are zero and a few are not finite or extreme.
  std::vector<float> Awkward(int64_t count);

  std::mt19937_64 random_{7};
};

class BackendTest : public testing::TestWithParam<std::string>, protected RandomValues {
 protected:
  void SetUp() override;

  std::unique_ptr<Backend> backend_;
};

// Layouts on both sides of each back end's choice between runs and columns.
inline constexpr ChannelLayout kLayouts[] = {{1, 1},    {2, 1},   {3, 1},   {300, 1},
                                             {1031, 1}, {5, 7},   {4, 63},  {4, 64},
                                             {3, 255},  {3, 256}, {2, 4500}};

inline constexpr DType kFloatTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                        DType::kFloat64};

// `values` rounded to a floating-point type.
Tensor Converted(const std::vector<float>& values, DType dtype);

// All 65,536 values of a 16-bit type.
Tensor EveryPattern(DType dtype);

std::vector<float> Widened(const Tensor& tensor);
Slice SliceOf(const Tensor& tensor, ChannelLayout layout = {}, int64_t first = 0);

// Bit for bit, but for NaN's payload.
testing::AssertionResult SameBits(const std::vector<float>& got, const std::vector<float>& want);

// The textbook: sort the values into channels, then two passes in long double.
Summary TwoPassSummary(const std::vector<float>& values, const Slice& slice, HistogramMode mode,
                       ValidRange valid = {}, const std::vector<uint8_t>& keep = {});

// Counts, extremes and histograms must be equal, and the rest as near as Summary promises.
void ExpectAgreement(const Summary& got, const Summary& want);

}  // namespace calibrant
