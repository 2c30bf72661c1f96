#include <cmath>
#include <fstream>
#include <sstream>

#include "kernels/ranges/conventions.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

// One case of tests/data/tensorflow_fake_quant.txt.
struct TensorFlowCase {
  Grid grid;
  RangeGradient range;
  std::vector<float> x, y, upstream, dx;
};

std::vector<float> ReadFloats(std::istream& file) {
  std::string line;
  std::getline(file >> std::ws, line);
  std::istringstream words(line);
  std::vector<float> values;
  for (uint32_t bits = 0; words >> std::hex >> bits;) values.push_back(BitCast<float>(bits));
  return values;
}

std::vector<TensorFlowCase> ReadTensorFlowCases() {
  std::ifstream file("tests/data/tensorflow_fake_quant.txt");
  file.ignore(1000, '\n');
  std::vector<TensorFlowCase> cases;
  for (Recipe recipe; file >> recipe.bits >> recipe.narrow_range;) {
    const std::vector<float> head = ReadFloats(file);
    cases.push_back({QuantizerOf(recipe, {head[0], head[1]}).grid,
                     {head[2], head[3]},
                     ReadFloats(file),
                     ReadFloats(file),
                     ReadFloats(file),
                     ReadFloats(file)});
  }
  EXPECT_EQ(cases.size(), 104) << "run the tests from the directory that holds tests/data";
  return cases;
}

// Each `turn` has the next rule.
std::vector<Grid> GridsFor(ChannelLayout layout, int64_t turn = 0) {
  Recipe recipe;
  if (turn % 5 < 3) {
    recipe.convention = static_cast<Convention>(1 + turn % 5);
  } else {
    recipe.format = static_cast<Format>(turn % 5 - 1);
  }
  std::vector<Grid> grids(layout.channels);
  for (int i = 0; i < layout.channels; ++i) {
    recipe.bits = 2 + i % 15;
    const bool dead = i % 7 == 1;
    grids[i] =
        QuantizerOf(recipe, dead ? Ends() : Ends{-0.7F, 1 + static_cast<float>(i) / 99}).grid;
  }
  return grids;
}

std::vector<float> Quantized(Backend& backend, const Slice& slice, std::span<const Grid> grids) {
  Tensor out = {slice.dtype, {slice.count}, std::vector<std::byte>(slice.bytes())};
  EXPECT_OK(backend.FakeQuantize(slice, grids, out.data.data()));
  return Widened(out);
}

void ExpectReferenceOutput(Backend& backend, const Slice& slice, std::span<const Grid> grids) {
  EXPECT_TRUE(
      SameBits(Quantized(backend, slice, grids), Quantized(*NewReferenceBackend(), slice, grids)));
}

TEST_P(BackendTest, QuantizesAsTensorFlowDoes) {
  for (const TensorFlowCase& test : ReadTensorFlowCases()) {
    EXPECT_TRUE(SameBits(Quantized(*backend_, SliceOf(test.x), {&test.grid, 1}), test.y));
  }
}

TEST_P(BackendTest, QuantizesEachChannelAsTensorFlowDoes) {
  const std::vector<TensorFlowCase> cases = ReadTensorFlowCases();
  std::vector<Grid> grids;
  std::vector<float> x;
  std::vector<float> y;
  for (size_t row = 0; row < 40; ++row) {
    for (const TensorFlowCase& test : cases) {
      if (row == 0) grids.push_back(test.grid);
      x.push_back(test.x[row % test.x.size()]);
      y.push_back(test.y[row % test.y.size()]);
    }
  }
  EXPECT_TRUE(SameBits(Quantized(*backend_, SliceOf(x, {std::ssize(cases), 1}), grids), y));
}

TEST_P(BackendTest, GradientsAreTensorFlows) {
  for (const TensorFlowCase& test : ReadTensorFlowCases()) {
    std::vector<float> dx(test.x.size());
    RangeGradient range;
    ASSERT_OK(backend_->Gradient(SliceOf(test.x), test.upstream.data(), {&test.grid, 1}, dx.data(),
                                 {&range, 1}));
    EXPECT_TRUE(SameBits(dx, test.dx));
    EXPECT_NEAR(range.min, test.range.min, 2e-6);  // TensorFlow sums in float32.
    EXPECT_NEAR(range.max, test.range.max, 2e-6);
  }
}

TEST_P(BackendTest, QuantizesAndBackpropagatesAsPyTorchAndOnnxRuntimeDo) {
  std::ifstream file("tests/data/convention_fake_quant.txt");
  file.ignore(1000, '\n');
  Recipe recipe;
  int cases = 0;
  for (int format = 0, convention = 0;
       file >> format >> convention >> recipe.bits >> recipe.narrow_range >> recipe.symmetric;
       ++cases) {
    recipe.format = static_cast<Format>(format);
    recipe.convention = static_cast<Convention>(convention);
    const std::vector<float> head = ReadFloats(file);
    SCOPED_TRACE(fmt::format("{} on [{}, {}]", recipe.ToString(), head[0], head[1]));
    const auto [grid, zero_point] = QuantizerOf(recipe, FinalFixedEnds(recipe, head[0], head[1]));
    EXPECT_EQ(grid.scale, head[2]);
    EXPECT_EQ(zero_point, head[3]);

    const std::vector<float> x = ReadFloats(file);
    const std::vector<float> y = ReadFloats(file);
    EXPECT_TRUE(SameBits(Quantized(*backend_, SliceOf(x), {&grid, 1}), y));
    EXPECT_TRUE(SameBits(Quantized(*backend_, SliceOf(x, {2, 1}), std::vector(2, grid)), y));
    std::vector<float> gradient = ReadFloats(file);
    RangeGradient range;
    ASSERT_OK(
        backend_->Gradient(SliceOf(x), gradient.data(), {&grid, 1}, gradient.data(), {&range, 1}));
    EXPECT_TRUE(SameBits(gradient, ReadFloats(file)));
  }
  EXPECT_EQ(cases, 162);
}

TEST_P(BackendTest, NanStaysNanAndInfinitiesSaturate) {
  std::vector<float> x(40, kNan);
  x[1] = kInf;
  x[2] = -kInf;
  std::vector<float> want = x;
  want[1] = 254;
  want[2] = -1;
  for (int i = 0; i < 12; ++i) {
    const DType dtype = kFloatTypes[i % 4];
    const Grid grid =
        QuantizerOf({.convention = static_cast<Convention>(1 + i / 4)}, {-1, 254}).grid;
    EXPECT_TRUE(SameBits(Quantized(*backend_, SliceOf(Converted(x, dtype)), {&grid, 1}), want));
  }
}

TEST_P(BackendTest, QuantizesEveryHalfPrecisionPattern) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    // Outputs that are subnormal, that fall on ties, and that overflow float16.
    for (const float max : {1e-4F, 65535.0F / 4096, 3e5F}) {
      const Grid grid = QuantizerOf({.bits = 16}, {-max, max}).grid;
      ExpectReferenceOutput(*backend_, SliceOf(EveryPattern(dtype)), {&grid, 1});
    }
  }
}

TEST_P(BackendTest, QuantizesEveryTypeAndLayoutFromAnyPosition) {
  int64_t turn = 0;
  for (const ChannelLayout layout : kLayouts) {
    for (const DType dtype : kFloatTypes) {
      SCOPED_TRACE(fmt::format("{} {} {}", NameOf(dtype), layout.channels, layout.inner));
      const Tensor tensor = Converted(Awkward(Uniform(1, 11'000)), dtype);
      const Slice slice = SliceOf(tensor, layout, (int64_t{1} << 40) + Uniform(0, 9999));
      ExpectReferenceOutput(*backend_, slice.Sub(1, slice.count), GridsFor(layout, turn++));
    }
  }
}

TEST_P(BackendTest, QuantizesInPlace) {
  const std::vector<Grid> grids = GridsFor({3, 1});
  std::vector<float> values = Awkward(50'000);
  const std::vector<float> want = Quantized(*NewReferenceBackend(), SliceOf(values, {3, 1}), grids);
  ASSERT_OK(backend_->FakeQuantize(SliceOf(values, {3, 1}), grids, values.data()));
  EXPECT_TRUE(SameBits(values, want));
}

TEST_P(BackendTest, QuantizesMoreThanTheCacheHolds) {
  const std::vector<float> values = Normal(4'300'001);
  ExpectReferenceOutput(*backend_, SliceOf(values), GridsFor({}));
}

TEST_P(BackendTest, GradientsHoldForEveryTypeAndLayout) {
  int64_t turn = 0;
  for (const ChannelLayout layout : kLayouts) {
    const std::vector<Grid> grids = GridsFor(layout, turn++);
    const DType dtype = kFloatTypes[(layout.channels + layout.inner) % 4];
    const Tensor x = Converted(Awkward(21'000), dtype);
    const Tensor upstream = Converted(Normal(21'000), dtype);
    const Slice slice = SliceOf(x, layout, Uniform(0, 9999));
    const auto run = [&](Backend& backend) {
      Tensor dx = x;
      std::vector<RangeGradient> ranges(layout.channels);
      EXPECT_OK(backend.Gradient(slice, upstream.data.data(), grids, dx.data.data(), ranges));
      return std::pair(Widened(dx), ranges);
    };
    const auto got = run(*backend_);
    const auto want = run(*NewReferenceBackend());
    EXPECT_TRUE(SameBits(got.first, want.first));
    for (int64_t i = 0; i < layout.channels; ++i) {
      ASSERT_NEAR(got.second[i].min, want.second[i].min, 1e-9);
      ASSERT_NEAR(got.second[i].max, want.second[i].max, 1e-9);
    }
  }
}

}  // namespace
}  // namespace calibrant
