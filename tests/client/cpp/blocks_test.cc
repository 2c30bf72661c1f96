// Block formats, codes and trials: through the server, in process, and on a GPU.
#include <cmath>

#include "tests/client/cpp/server_fixture.h"
#include "tests/support/gpu.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using BlocksTest = ServerTest;

std::vector<Recipe> SomeTrials() {
  return {{.format = Format::kMxFp4},
          {.format = Format::kNvfp4},
          {.method = Method::kMse, .bits = 3, .group_size = 20},
          {.format = Format::kFp8E4M3, .block = BlockShape{4, 16}}};
}

TEST_F(BlocksTest, AnMxBlockHasTheLevelsAndTheCodesOfTheSpecification) {
  Floats x(32);
  std::ranges::copy(Floats{1, -3, 5, 7, 10, 14, 20, 31}, x.begin());
  // The peak is 1.94 * 2^4, so the scale is 2^2, and ties go to the even levels of E2M1.
  const Quantized q = Must(client_.Quantize(
      "x", TensorView::Of(x),
      {.recipe = Recipe{.format = Format::kMxFp4}, .outliers = true, .codes = true}));
  Floats want(32);
  std::ranges::copy(Floats{0, -4, 4, 8, 8, 16, 16, 24}, want.begin());
  EXPECT_EQ(FloatsOf(q.values), want);
  EXPECT_EQ(FloatsOf(q.outliers.values), Floats{31});
  EXPECT_FALSE(q.stats.range);
  ASSERT_TRUE(q.codes);
  EXPECT_EQ(FloatsOf(q.codes->scales), Floats{129});
  Floats packed(16);
  std::ranges::copy(Floats{0xA0, 0x42, 0x64, 0x76}, packed.begin());
  EXPECT_EQ(FloatsOf(q.codes->elements), packed);
}

TEST_F(BlocksTest, LargeCodesTravelInChunksAndAreThoseMadeInProcess) {
  const Floats x = Normal(int64_t{1100} * 1024);
  const TensorView view = TensorView::Of(x.data(), {1100, 1024});
  const Recipe recipe = {.group_size = 4};
  const Quantized served = Must(client_.Quantize("x", view, {.recipe = recipe, .codes = true}));
  const FakeQuantized local = Must(FakeQuantize(view, recipe, {.codes = true}));
  ASSERT_TRUE(served.codes && local.codes && served.codes->zero_points && local.codes->zero_points);
  EXPECT_TRUE(served.values.data == local.values.data);
  EXPECT_TRUE(served.codes->elements.data == local.codes->elements.data);
  EXPECT_TRUE(served.codes->scales.data == local.codes->scales.data);
  EXPECT_TRUE(served.codes->zero_points->data == local.codes->zero_points->data);
  EXPECT_EQ(served.codes->zero_points->shape, (Shape{275, 256}));
}

TEST_F(BlocksTest, CudaTensorsAreQuantizedOnTheirStream) {
  SKIP_WITHOUT_GPU();
  GpuProgram program;
  const Floats x = Normal(int64_t{3} * 6 * 40);
  std::vector<Recipe> recipes = SomeTrials();
  recipes.push_back({.method = Method::kMinMax, .bits = 4, .per_channel = true});
  recipes.push_back({.method = Method::kMse, .convention = Convention::kCompressedTensors});
  for (const Recipe& recipe : recipes) {
    const FakeQuantized want =
        Must(FakeQuantize(TensorView::Of(x.data(), {3, 6, 40}), recipe, {.axis = 1}));
    const CudaTensor tensor = program.Upload(x, {3, 6, 40});
    void* in_place = const_cast<void*>(tensor.view.data);
    EXPECT_EQ(Must(FakeQuantizeInto(tensor, recipe, {in_place}, {.axis = 1})).range, want.range);
    EXPECT_TRUE(program.Download(tensor.view).data == want.values.data) << recipe.ToLabel();
  }
}

TEST_F(BlocksTest, CudaGraphsCaptureABlockRecipeThatNeedsNoRangeFromTheHost) {
  SKIP_WITHOUT_GPU();
  GpuProgram program;
  const Floats x = Normal(64);
  const Floats peak = {9};
  const CudaTensor tensor = program.Upload(x);
  const CudaTensor out = program.Upload(x);
  const FakeQuantizeArrays arrays = {
      .values = const_cast<void*>(out.view.data),
      .tensor_peak = static_cast<const float*>(program.Upload(peak).view.data)};
  const Recipe recipe = {.format = Format::kNvfp4};
  const auto replay = program.Capture([&] {
    EXPECT_OK(FakeQuantizeInto(tensor, recipe, arrays).status());
    EXPECT_TRUE(FailsWith(FakeQuantizeInto(tensor, recipe, {arrays.values}),
                          absl::StatusCode::kUnimplemented, "cannot capture"));
  });
  replay();
  const Recipe fixed = {
      .method = Method::kFixed, .min = {-9}, .max = {9}, .format = Format::kNvfp4};
  EXPECT_EQ(FloatsOf(program.Download(out.view)),
            FloatsOf(Must(FakeQuantize(TensorView::Of(x), fixed)).values));
}

TEST_F(BlocksTest, CudaTrialsEqualThoseOfTheHostForStridesMasksAndGraphs) {
  SKIP_WITHOUT_GPU();
  GpuProgram program;
  Floats x = Normal(int64_t{3} * 40 * 6);
  x[17] = kNan;
  const std::vector<uint8_t> keep = {1, 0, 1};
  const BatchOptions options = {.mask = TensorView::Of(keep),
                                .settings = Settings{.trials = SomeTrials()}};
  const TensorView on_host = TensorView::Of(x.data(), {3, 6, 40}, {240, 1, 6});
  CudaTensor on_gpu = program.Upload(x);
  on_gpu.view = {on_host.dtype, on_gpu.view.data, on_host.shape, on_host.strides};
  BatchOptions with_gpu_mask = options;
  with_gpu_mask.mask = program.Upload(keep).view;

  Collector collector;
  for (int i = 0; i < 3; ++i) ASSERT_OK(collector.Observe("host", on_host, options));
  ASSERT_OK(collector.Observe("gpu", on_gpu, options));
  const auto replay =
      program.Capture([&] { EXPECT_OK(collector.Observe("gpu", on_gpu, with_gpu_mask)); });
  replay();
  replay();
  ASSERT_OK(client_.Merge(collector).status());
  const std::vector<Trial> want = Get("host").trials;
  const std::vector<Trial> got = Get("gpu").trials;
  ASSERT_EQ(got.size(), SomeTrials().size());
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_GT(got[i].count, 1200);
    EXPECT_EQ(got[i].count, want[i].count);
    EXPECT_NEAR(got[i].sqnr_db.value_or(0), want[i].sqnr_db.value_or(1), 1e-9);
    EXPECT_NEAR(got[i].bits_per_value.value_or(0), want[i].bits_per_value.value_or(1), 1e-9);
  }
}

}  // namespace
}  // namespace calibrant
