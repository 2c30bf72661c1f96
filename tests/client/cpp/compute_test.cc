// Gradients, outliers and tensor ops, through the SDK and server.
#include <numeric>

#include "tests/client/cpp/server_fixture.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using ComputeTest = ServerTest;
using testing::ElementsAre;

constexpr float kSix[] = {0, 1, 2, 3, 0, 5};

testing::AssertionResult Is(const absl::StatusOr<Tensor>& tensor, const Shape& shape,
                            const Floats& values) {
  if (!tensor.ok()) return testing::AssertionFailure() << tensor.status();
  if (tensor->shape == shape && FloatsOf(*tensor) == values) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << ToString(tensor->shape) << testing::PrintToString(FloatsOf(*tensor));
}

TEST_F(ComputeTest, GradientsGoToTheInputOrToTheEndThatClippedIt) {
  Observe("x", {-1, 2, 0, 3}, {2, 2}, {.axis = 0});
  const Floats x = {-5, 1, 2.5, -5, 1, 2.5};
  const Floats upstream = {1, 2, 4, 8, 16, 32};
  const Recipe recipe = {.method = Method::kMinMax, .bits = 2, .per_channel = true};
  const Gradients g = Must(client_.Gradient("x", TensorView::Of(x.data(), {2, 3}),
                                            TensorView::Of(upstream.data(), {2, 3}), {recipe}));
  EXPECT_TRUE(Is(g.inputs, {2, 3}, {0, 2, 0, 0, 16, 32}));
  EXPECT_THAT(g.min, ElementsAre(1, 8));
  EXPECT_THAT(g.max, ElementsAre(4, 0));
  EXPECT_THAT(g.range.max, ElementsAre(2, 3));
  EXPECT_EQ(Get("x").count, 4);

  EXPECT_TRUE(FailsWith(client_.Gradient("x", TensorView::Of(x), TensorView::Of(Floats{1})),
                        kInvalidArgument, "tensor x: upstream is [1]"));
  EXPECT_TRUE(FailsWith(client_.Gradient("y", TensorView::Of(x), TensorView::Of(x)), kNotFound,
                        "did you mean x"));
  EXPECT_TRUE(
      Is(Must(client_.Gradient("x", TensorView::Of(Floats()), TensorView::Of(Floats()))).inputs,
         {0}, {}));
}

TEST_F(ComputeTest, LargeGradientsAndOutliersTravelInChunks) {
  Floats x(1'500'000);
  std::iota(x.begin(), x.end(), 0);
  const Recipe recipe = {.method = Method::kFixed, .min = {0}, .max = {255}};
  const Gradients g =
      Must(client_.Gradient("x", TensorView::Of(x), TensorView::Of(Floats(x.size(), 1)), {recipe}));
  EXPECT_THAT(g.max, ElementsAre(x.size() - 256));
  EXPECT_EQ(std::ranges::count(g.inputs.values<float>(), 1), 256);

  const Quantized q =
      Must(client_.Quantize("x", TensorView::Of(x), {.recipe = recipe, .outliers = true}));
  const Floats clipped(x.begin() + 256, x.end());
  EXPECT_TRUE(FloatsOf(q.outliers.values) == clipped);
  EXPECT_TRUE(FloatsOf(q.outliers.indices) == clipped);
  EXPECT_EQ(q.values.values<float>().back(), 255);
}

TEST_F(ComputeTest, OutliersAreTheInputsThatWereClipped) {
  const Floats x = {-9, 1, kNan, 3.25, 3, 7};
  const auto outliers = [&](Convention convention, float max) {
    const Recipe recipe = {.method = Method::kFixed,
                           .min = {-max + 3},
                           .max = {max},
                           .bits = 2,
                           .convention = convention};
    return Must(client_.Quantize("x", TensorView::Of(x.data(), {2, 3}),
                                 {.recipe = recipe, .outliers = true}))
        .outliers;
  };
  const SparseTensor found = outliers(Convention::kTensorFlow, 3);
  EXPECT_TRUE(Is(found.indices, {3, 2}, {0, 0, 1, 0, 1, 2}));
  EXPECT_TRUE(Is(found.values, {3}, {-9, 3.25, 7}));
  EXPECT_EQ(found.shape, (Shape{2, 3}));
  EXPECT_TRUE(Is(outliers(Convention::kOnnx, 3).values, {2}, {-9, 7}));  // 3.25 only rounds.
  EXPECT_TRUE(Is(outliers(Convention::kOnnx, 99).indices, {0, 2}, {}));
}

TEST_F(ComputeTest, OpsThatMoveValues) {
  const Ops ops = client_.ops();
  const TensorView x = TensorView::Of(kSix, {2, 3});
  EXPECT_TRUE(Is(ops.Repeat(x, 2, 0), {4, 3}, {0, 1, 2, 0, 1, 2, 3, 0, 5, 3, 0, 5}));
  EXPECT_TRUE(Is(ops.Repeat(x, 2, -1), {2, 6}, {0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 5, 5}));
  EXPECT_TRUE(Is(ops.Repeat(TensorView::Of(kSix + 1, {2, 1}), 2), {4}, {1, 1, 2, 2}));
  EXPECT_TRUE(Is(ops.Repeat(x, 0, 1), {2, 0}, {}));
  EXPECT_TRUE(Is(ops.Flatten3d(TensorView::Of(kSix, {1, 1, 2, 3})), {1, 1, 6}, {0, 1, 2, 3, 0, 5}));
  EXPECT_TRUE(Is(ops.ConvertLayout(TensorView::Of(kSix, {1, 2, 1, 3}), "NCHW", "NHWC"),
                 {1, 1, 3, 2}, {0, 3, 1, 0, 2, 5}));
  const std::vector<int> lengths = {2, 3};
  EXPECT_TRUE(Is(ops.LastValidFeatures(TensorView::Of(kSix, {2, 3, 1}), TensorView::Of(lengths)),
                 {2, 1}, {1, 5}));
}

TEST_F(ComputeTest, OpsThatReadValues) {
  const Ops ops = client_.ops();
  const TensorView x = TensorView::Of(kSix, {2, 3});
  EXPECT_TRUE(Is(ops.Argwhere(x), {4, 2}, {0, 1, 0, 2, 1, 0, 1, 2}));
  EXPECT_TRUE(Is(ops.Argwhere(TensorView::Of(Floats{0, -0.0F})), {0, 1}, {}));
  EXPECT_TRUE(Is(ops.Argwhere(TensorView::Of(std::vector{1e-300, 0.0})), {1, 1}, {0}));
  EXPECT_TRUE(Is(ops.Argwhere(TensorView::Of(kSix + 1, {})), {1, 0}, {}));
  EXPECT_TRUE(Is(Must(ops.DenseToSparse(x)).values, {4}, {1, 2, 3, 5}));
  const bool mask[] = {true, false, false, false, false, true};
  const SparseTensor sparse = Must(ops.DenseToSparse(x, TensorView::Of(mask, {2, 3})));
  EXPECT_TRUE(Is(sparse.indices, {2, 2}, {0, 0, 1, 2}));
  EXPECT_TRUE(Is(sparse.values, {2}, {0, 5}));
  EXPECT_EQ(sparse.shape, x.shape);
  EXPECT_TRUE(
      Is(ops.SmoothL1Loss(TensorView::Of(Floats{0.5, -1, 4}), TensorView::Of(Floats{0, 0, 1})), {3},
         {0.125, 0.5, 2.5}));

  const Floats ties = {1, 7, 7, 0, -kInf, kNan, 2, 2};
  EXPECT_TRUE(Is(Must(ops.TopK(TensorView::Of(ties.data(), {2, 4}), 3)).indices, {2, 3},
                 {1, 2, 0, 1, 2, 3}));
  EXPECT_TRUE(Is(Must(ops.TopK(x, 0)).values, {2, 0}, {}));
  const std::vector<int64_t> close = {int64_t{1} << 60, (int64_t{1} << 60) + 1};
  EXPECT_EQ(Must(ops.TopK(TensorView::Of(close), 1)).values.values<int64_t>()[0], close[1]);
}

TEST_F(ComputeTest, AnOpTakesAKeptBatchByName) {
  Observe("net/x", {4, 9, 6}, {}, {.settings = Settings{.keep_last = true}});
  EXPECT_TRUE(Is(Must(client_.Scope("net").ops().TopK("x", 2)).values, {2}, {9, 6}));
  EXPECT_TRUE(
      Is(client_.ops().SmoothL1Loss("net/x", TensorView::Of(Floats{4, 9, 9})), {3}, {0, 0, 2.5}));
  EXPECT_EQ(Must(client_.ops().Repeat("net/x", 500'000)).data.size(), 6'000'000);
  EXPECT_TRUE(FailsWith(client_.ops().Argwhere("net/y"), kNotFound, "did you mean net/x"));
  EXPECT_TRUE(FailsWith(client_.ops().Flatten3d("net/x"), kInvalidArgument,
                        "op flatten3d of tensor net/x: shape [3]"));
}

TEST_F(ComputeTest, OpsRefuseWithTheCause) {
  const Ops ops = client_.ops();
  const TensorView x = TensorView::Of(kSix, {2, 3});
  EXPECT_TRUE(FailsWith(ops.Repeat(x, int64_t{1} << 40), kResourceExhausted, "--max-tensor-bytes"));
  EXPECT_TRUE(FailsWith(ops.Repeat(x, INT64_MAX), kResourceExhausted, "--max-tensor-bytes"));
  EXPECT_TRUE(FailsWith(ops.Repeat(TensorView::Of(kSix, {0, 3}), INT64_MAX, 1), kInvalidArgument,
                        "too many"));
  EXPECT_TRUE(FailsWith(ops.Repeat(x, -1), kInvalidArgument, "negative"));
  EXPECT_TRUE(FailsWith(ops.Repeat(x, 1, 2), kInvalidArgument, "no axis 2"));
  EXPECT_TRUE(FailsWith(ops.TopK(x, 4), kInvalidArgument, "0 to 3"));
  EXPECT_TRUE(FailsWith(ops.ConvertLayout(x, "NC", "NN"), kInvalidArgument, "distinct letters"));
  EXPECT_TRUE(FailsWith(ops.DenseToSparse(x, TensorView::Of(kSix)), kInvalidArgument, "mask"));
  EXPECT_TRUE(FailsWith(ops.SmoothL1Loss(x, TensorView::Of(kSix)), kInvalidArgument, "one shape"));
  for (const float length : {0.0F, 4.0F, 1.5F, kNan}) {
    EXPECT_TRUE(FailsWith(
        ops.LastValidFeatures(TensorView::Of(kSix, {2, 3, 1}), TensorView::Of(Floats{1, length})),
        kInvalidArgument, "lengths[1]"));
  }
}

}  // namespace
}  // namespace calibrant
