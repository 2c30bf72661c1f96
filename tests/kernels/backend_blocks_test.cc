// Every back end against the scalar definition, which tests/frameworks holds to the libraries.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/reference_backend.h"
#include "kernels/quantize/quantization.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

std::vector<Recipe> BlockRecipes() {
  using enum Format;
  std::vector<Recipe> recipes = {{.format = kMxFp4, .convention = Convention::kCompressedTensors},
                                 {.format = kMxFp4},
                                 {.format = kMxFp6E2M3, .scale_rule = ScaleRule::kEven},
                                 {.format = kMxFp6E3M2, .scale_rule = ScaleRule::kRceil},
                                 {.format = kMxFp8E4M3, .scale_rule = ScaleRule::kRceil},
                                 {.format = kMxFp8E5M2, .scale_rule = ScaleRule::kEven},
                                 {.format = kNvfp4},
                                 {.format = kNvfp4, .convention = Convention::kTorchao},
                                 {.format = kNvfp4, .convention = Convention::kModelOpt},
                                 {.bits = 4, .symmetric = true, .group_size = 128},
                                 {.bits = 3, .group_size = 24},
                                 {.bits = 2, .group_size = 5},
                                 {.per_token = true},
                                 {.format = kFp8E5M2, .per_token = true},
                                 {.format = kFp8E4M3, .block = BlockShape{128, 128}},
                                 {.bits = 6, .block = BlockShape{3, 8}}};
  for (const Recipe& recipe : recipes) EXPECT_OK(recipe.Validate());
  return recipes;
}

struct BlockResults {
  std::vector<float> values;
  std::vector<uint8_t> clipped;
};

Quantization InBlocksOf(const Recipe& recipe, const Tensor& x, float peak) {
  return {recipe, x.dtype, x.shape, 0, Range{.max = {peak}}};
}

BlockResults QuantizedBlocks(Backend& backend, const Recipe& recipe, const Tensor& x,
                             float peak = 4) {
  Tensor y = Tensor::Zeros(x.dtype, x.shape);
  std::vector<uint8_t> clipped(ElementCount(x.shape), 2);
  EXPECT_OK(
      InBlocksOf(recipe, x, peak).Apply(backend, x.data.data(), y.data.data(), clipped.data()));
  return {Widened(y), clipped};
}

void ExpectLikeReference(Backend& backend, const Recipe& recipe, const Tensor& x, float peak = 4) {
  SCOPED_TRACE(fmt::format("{} of {} as {}", ToString(x.shape), NameOf(x.dtype), recipe.ToLabel()));
  const BlockResults want = QuantizedBlocks(*NewReferenceBackend(), recipe, x, peak);
  const BlockResults got = QuantizedBlocks(backend, recipe, x, peak);
  EXPECT_TRUE(SameBits(got.values, want.values));
  EXPECT_TRUE(got.clipped == want.clipped);
}

Tensor Shaped(const std::vector<float>& values, DType dtype, const Shape& shape) {
  Tensor tensor = Converted(values, dtype);
  tensor.shape = shape;
  return tensor;
}

TEST_P(BackendTest, QuantizesBlocksOfAnyShapeAsTheReferenceDoes) {
  const Shape shapes[] = {{},       {0, 32},   {7},          {9, 32},   {5, 100},
                          {3, 576}, {2, 5000}, {2, 130, 16}, {130, 136}};
  int64_t turn = 0;
  for (const Recipe& recipe : BlockRecipes()) {
    for (const Shape& shape : shapes) {
      const int64_t count = ElementCount(shape);
      const bool is_large = recipe.per_token || recipe.block;  // And would always have a NaN.
      const std::vector<float> values =
          is_large || Uniform(0, 1) == 0 ? Normal(count) : Awkward(count);
      ExpectLikeReference(*backend_, recipe, Shaped(values, kFloatTypes[++turn % 4], shape));
    }
  }
}

TEST_P(BackendTest, QuantizesBlocksOfEvery16BitPatternAsTheReferenceDoes) {
  const float peaks[] = {0, 1e-38F, 1e-4F, 300, 3e38F};
  int64_t turn = 0;
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    for (const Recipe& recipe : BlockRecipes()) {
      Tensor x = EveryPattern(dtype);
      x.shape = {512, 128};
      // Some blocks then have both signs, and a peak far above the rest.
      const std::span<uint16_t> bits = x.elements<uint16_t>();
      for (int i = 0; i < 500; ++i) std::swap(bits[Uniform(0, 0xFFFF)], bits[Uniform(0, 0xFFFF)]);
      if (dtype == DType::kBFloat16 && turn % 2 == 0)
        x = Shaped(Widened(x), DType::kFloat32, x.shape);
      ExpectLikeReference(*backend_, recipe, x, peaks[turn++ % std::ssize(peaks)]);
    }
    ++turn;
  }
}

TEST_P(BackendTest, SearchesTheSameScalesAsTheReferenceAndNeverDoesWorseThanMinMax) {
  int64_t turn = 0;
  for (Recipe recipe : BlockRecipes()) {
    const Tensor x = Shaped(Normal(int64_t{4} * 160), kFloatTypes[++turn % 4], {4, 160});
    const auto error = [&, values = Widened(x)] {
      const std::vector<float> y = QuantizedBlocks(*backend_, recipe, x).values;
      double sum = 0;
      for (size_t i = 0; i < y.size(); ++i) sum += std::pow(double{y[i]} - values[i], 2);
      return sum;
    };
    const double of_minmax = error();
    recipe.method = Method::kMse;
    EXPECT_LE(error(), recipe.IsMx() ? of_minmax : 0.995 * of_minmax) << recipe.ToLabel();
    ExpectLikeReference(*backend_, recipe, x);
    ExpectLikeReference(*backend_, recipe, Shaped(Awkward(300), x.dtype, {3, 100}));
  }
}

TEST_P(BackendTest, ABadBlockSpoilsNoOther) {
  for (const Recipe& recipe : BlockRecipes()) {
    if (!recipe.GroupSize()) continue;
    const int64_t size = *recipe.GroupSize();
    std::vector<float> values = Normal(6 * size);
    std::vector<float> want =
        QuantizedBlocks(*backend_, recipe, Converted(values, DType::kFloat32)).values;
    values[size + 1] = kNan;
    values[3 * size - 1] = -kInf;
    std::fill_n(want.begin() + size, 2 * size, kNan);
    for (std::vector<float>* each : {&values, &want})
      std::fill_n(each->begin() + 4 * size, size, 0);
    EXPECT_TRUE(SameBits(
        QuantizedBlocks(*backend_, recipe, Converted(values, DType::kFloat32)).values, want))
        << recipe.ToLabel();
  }
}

TEST_P(BackendTest, FindsTheSameScalesForCodesAsTheReference) {
  for (const Recipe& recipe : BlockRecipes()) {
    const int64_t columns = int64_t{4} * recipe.GroupSize().value_or(35);
    const Tensor x = Shaped(Awkward(4 * columns), DType::kBFloat16, {4, columns});
    const Codes got = Must(InBlocksOf(recipe, x, 4).Encode(*backend_, x.data.data()));
    const Codes want = Must(InBlocksOf(recipe, x, 4).Encode(*NewReferenceBackend(), x.data.data()));
    EXPECT_TRUE(got.elements.data == want.elements.data) << recipe.ToLabel();
    EXPECT_TRUE(SameBits(Widened(got.scales), Widened(want.scales))) << recipe.ToLabel();
    EXPECT_TRUE(got.zero_points.value_or(Tensor()).data ==
                want.zero_points.value_or(Tensor()).data);
  }
}

TEST_P(BackendTest, QuantizesOnTheGridsOfCompressedTensorsAsTheReferenceDoes) {
  constexpr Convention kConvention = Convention::kCompressedTensors;
  const Recipe recipes[] = {{.bits = 4, .convention = kConvention, .per_channel = true},
                            {.symmetric = true, .convention = kConvention},
                            {.format = Format::kFp8E4M3, .convention = kConvention}};
  for (const Recipe& recipe : recipes) {
    for (const DType dtype : kFloatTypes) {
      const Tensor x = Shaped(Awkward(18'000), dtype, {9000, 2});
      const Quantization quantization = {recipe, dtype, x.shape, 1, Range{{-1, -3}, {1, 3}}};
      Tensor got = x;
      Tensor want = x;
      EXPECT_OK(quantization.Apply(*backend_, x.data.data(), got.data.data()));
      EXPECT_OK(quantization.Apply(*NewReferenceBackend(), x.data.data(), want.data.data()));
      EXPECT_TRUE(SameBits(Widened(got), Widened(want))) << recipe.ToLabel();
    }
  }
}

}  // namespace
}  // namespace calibrant
