// Inputs that are known to break calibration tools, through the SDK and server.
#include <unistd.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <fstream>
#include <numeric>

#include "tests/client/cpp/server_fixture.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using CasesTest = ServerTest;
using testing::Each;
using testing::ElementsAre;
using testing::Pair;
using testing::Truly;

const auto kAllFinite = Each(Truly([](float x) { return std::isfinite(x); }));

int64_t ResidentBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

TEST_F(CasesTest, ZerosFirst) {
  for (const Floats& batch : {Floats{0, 0}, Floats{0, 0}, Floats{1, 2}}) Observe("x", batch);
  const Stats stats = Get("x");
  EXPECT_EQ(stats.count, 6);
  EXPECT_DOUBLE_EQ(stats.mean, 0.5);
  EXPECT_THAT(EndsOf(stats), Pair(0, 2));
  EXPECT_THAT(stats.histogram.value().counts, ElementsAre(4, 1, 1));
}

TEST_F(CasesTest, RangeJumps) {
  Observe("x", {0, 1e-12F});
  Observe("x", {0, 1e3});
  EXPECT_THAT(EndsOf(Get("x")), Pair(0, 1000));
  EXPECT_THAT(Get("x").histogram.value().counts, ElementsAre(2, 1, 1));
}

TEST_F(CasesTest, DeadChannel) {
  const Floats x = {0, 0, -1, 1};
  const Recipe recipe = {
      .method = Method::kMinMax, .narrow_range = true, .symmetric = true, .per_channel = true};
  const Quantized q = Must(client_.Quantize("x", TensorView::Of(x.data(), {2, 2}),
                                            {.recipe = recipe, .batch = {.axis = 0}}));
  EXPECT_EQ(FloatsOf(q.values), x);
  EXPECT_THAT(q.stats.range.value().scale, ElementsAre(1, 1.0F / 127));
}

TEST_F(CasesTest, Constant) {
  const Floats ones(4, 1);
  const Quantized q = Must(client_.Quantize("x", TensorView::Of(ones)));
  EXPECT_THAT(EndsOf(q.stats), Pair(0, 1));
  EXPECT_EQ(FloatsOf(q.values), ones);
}

TEST_F(CasesTest, Batching) {
  Floats squares;
  for (int i = 1; i <= 1000; ++i) squares.push_back(static_cast<float>(i * i));
  const Client other = Connect();
  Observe("whole", squares);
  for (int i = 0; i < 1000; ++i) {
    Observe("one by one", {squares[i]});
    Observe("reversed", {squares[999 - i]});
    ASSERT_OK(
        (i % 2 == 0 ? client_ : other).Observe("two clients", TensorView::Of(&squares[i], {})));
  }
  ASSERT_OK(other.Flush());
  const Bins whole = Get("whole").histogram.value();
  for (const char* name : {"whole", "one by one", "reversed", "two clients"}) {
    const Stats stats = Get(name);
    EXPECT_THAT(EndsOf(stats), Pair(0, 1e6));
    EXPECT_NEAR(stats.mean, 333833.5, 1e-6);
    EXPECT_EQ(stats.histogram.value().values, whole.values);
    EXPECT_EQ(stats.histogram.value().counts, whole.counts);
    for (const Method method : {Method::kPercentile, Method::kMse, Method::kEntropy}) {
      EXPECT_TRUE(Get(name, {.method = method}).range == Get("whole", {.method = method}).range);
    }
  }
}

TEST_F(CasesTest, LargeReply) {
  Floats x((1 << 20) + 1);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 251);
  x.back() = 255;
  const Quantized q =
      Must(client_.Quantize("x", TensorView::Of(x), {.recipe = Recipe{.method = Method::kMinMax}}));
  EXPECT_TRUE(FloatsOf(q.values) == x);
}

TEST_F(CasesTest, Over2GiB) {
  const float one = 1;
  ASSERT_OK(client_.Declare("x", {.window = WindowSpec::Decay(0.5)}));
  ASSERT_OK(client_.Observe("x", TensorView::Of(&one, {1 << 29}, {0})));
  const Stats stats = Get("x");
  EXPECT_EQ(stats.count, 536'870'912);
  EXPECT_EQ(stats.last_step, 0);
  EXPECT_THAT(stats.histogram.value().counts, ElementsAre(536'870'912));
}

TEST_F(CasesTest, Restart) {
  Observe("x", {-1, 1, -2, 2}, {2, 2}, {.axis = 0});
  ASSERT_OK(client_.Flush());
  Restart();
  Observe("x", {0, 3, 0, 1}, {2, 2});
  const Stats stats = Get("x", {.method = Method::kMinMax, .per_channel = true});
  EXPECT_THAT(EndsOf(stats, 0), Pair(-1, 3));
  EXPECT_THAT(EndsOf(stats, 1), Pair(-2, 2));
}

TEST_F(CasesTest, StridedView) {
  const Floats x = {0, 1, 2, 3, 4, 5, 6, 7};
  const auto means = [&](const char* name, const TensorView& view) {
    EXPECT_OK(client_.Observe(name, view, {.axis = 0}));
    return Get(name).channels.value().mean;
  };
  EXPECT_THAT(means("slice", TensorView::Of(&x[2], {2, 2}, {4, 1})), ElementsAre(2.5, 6.5));
  EXPECT_EQ(Get("slice").min, 2);
  EXPECT_EQ(Get("slice").max, 7);
  EXPECT_THAT(means("channels last", TensorView::Of(x.data(), {2, 2, 2}, {1, 4, 2})),
              ElementsAre(3, 4));
  EXPECT_THAT(means("negative", TensorView::Of(&x[7], {2, 2}, {-4, -1})), ElementsAre(6.5, 2.5));
  EXPECT_THAT(means("fortran", TensorView::Of(x.data(), {2, 4}, {1, 2})), ElementsAre(3, 4));
}

TEST_F(CasesTest, Overwritten) {
  // Packed, chunked, and too large for the resend buffer.
  const Client client = Connect({.resend_buffer_bytes = 4 << 20, .summarize = Summarize::kServer});
  for (const size_t size : {2, 500'000, 2'000'000}) {
    Floats x(size, 3);
    x.back() = -2;
    ASSERT_OK(client.Observe(std::to_string(size), TensorView::Of(x)));
    x.back() = 0;
    EXPECT_EQ(Must(client.Get(std::to_string(size))).min, -2);
  }
}

TEST_F(CasesTest, MaskValue) {
  const Floats masked = {-FLT_MAX, 1};
  ASSERT_OK(client_.Declare("valid", {.valid_range = ValidRange{-1e30F, 1e30F}}));
  for (const char* name : {"plain", "valid"}) {
    Observe(name, {-1, 0});
    Observe(name, masked);
  }
  for (const Recipe& recipe :
       {Recipe(), Recipe{.method = Method::kMinMax}, Recipe{.method = Method::kPercentile},
        Recipe{.method = Method::kMse}, Recipe{.method = Method::kEntropy},
        Recipe{.method = Method::kSmoothL1},
        Recipe{.method = Method::kFixed, .min = {-FLT_MAX}, .max = {FLT_MAX}}}) {
    const Quantized q = Must(
        client_.Quantize("plain", TensorView::Of(masked), {.recipe = recipe, .update = false}));
    EXPECT_TRUE(std::isfinite(q.stats.mean) && std::isfinite(q.stats.std));
    EXPECT_THAT(q.stats.range.value().scale, kAllFinite);
    EXPECT_THAT(FloatsOf(q.values), kAllFinite);
  }
  EXPECT_THAT(EndsOf(Get("valid")), Pair(-1, 1));
  EXPECT_EQ(Get("valid").excluded_count, 1);
}

TEST_F(CasesTest, NotFinite) {
  Observe("x", {kNan, -1, 2, kInf});
  const Stats stats = Get("x");
  EXPECT_EQ(std::tie(stats.count, stats.nan_count, stats.inf_count), std::tuple(2, 1, 1));
  EXPECT_THAT(EndsOf(stats), Pair(-1, 2));
}

TEST_F(CasesTest, IdleExpert) {
  Observe("x", {}, {0, 2});
  EXPECT_EQ(Get("x").count, 0);
  EXPECT_FALSE(Get("x").range.has_value());
  EXPECT_EQ(Must(client_.Quantize("x", TensorView::Of<float>(nullptr, {0, 2}))).values.shape,
            (Shape{0, 2}));
  EXPECT_TRUE(FailsWith(client_.Quantize("x", TensorView::Of(Floats{1}), {.update = false}),
                        kFailedPrecondition, "tensor x"));
}

TEST_F(CasesTest, HalfOverflow) {
  const std::vector<Float16> x = {Narrow<Float16>(-40'000), Narrow<Float16>(40'000)};
  const Quantized q = Must(client_.Quantize("x", TensorView::Of(x)));
  EXPECT_EQ(q.stats.std, 40'000);
  EXPECT_EQ(q.values.dtype, DType::kFloat16);
  EXPECT_THAT(FloatsOf(q.values), kAllFinite);
  const std::vector<Float16> infinite = {Narrow<Float16>(kInf)};
  EXPECT_THAT(FloatsOf(Must(client_.Quantize("x", TensorView::Of(infinite))).values),
              ElementsAre(65'504));
}

TEST_F(CasesTest, CrowdedBin) {
  const float one = 1;
  ASSERT_OK(client_.Observe("x", TensorView::Of(&one, {1 << 25}, {0})));
  Observe("x", Floats(256, 100));
  Observe("x", {1});
  EXPECT_THAT(Get("x").histogram.value().counts, ElementsAre((1 << 25) + 1, 256));
  EXPECT_NEAR(
      EndsOf(Get("x", {.method = Method::kPercentile, .percentile = 99.999, .symmetric = true}))
          .second,
      1, 0.004);
}

TEST_F(CasesTest, Ties) {
  const auto quantized = [&](Convention convention) {
    const Recipe recipe = {
        .method = Method::kFixed, .min = {-1}, .max = {254}, .convention = convention};
    return FloatsOf(Must(client_.Quantize("x", TensorView::Of(Floats{0.5, 1.5}),
                                          {.recipe = recipe, .update = false}))
                        .values);
  };
  EXPECT_THAT(quantized(Convention::kTensorFlow), ElementsAre(1, 2));
  EXPECT_THAT(quantized(Convention::kPyTorch), ElementsAre(0, 2));
  EXPECT_THAT(quantized(Convention::kOnnx), ElementsAre(0, 2));
}

TEST_F(CasesTest, Padding) {
  const bool mask[] = {true, true, true, false};
  Observe("mask", {1, 2, 3, 99}, {2, 2}, {.mask = TensorView::Of(mask, {2, 2})});
  Observe("lengths", {1, 2, 3, 99}, {2, 2}, {.lengths = {2, 1}});
  for (const char* name : {"mask", "lengths"}) {
    const Stats stats = Get(name);
    EXPECT_EQ(std::tie(stats.count, stats.mean, stats.max), std::tuple(3, 2, 3));
  }
  Observe("last", {1, 2, 3, 99}, {2, 2}, {.lengths = {2, 1}, .last_valid = true});
  EXPECT_EQ(Get("last").mean, 2.5);
}

TEST_F(CasesTest, Cancellation) {
  Observe("x", {10'000, 10'001, 10'002});
  EXPECT_NEAR(Get("x").std, 0.816497, 1e-6);
}

TEST_F(CasesTest, ChangingShape) {
  Observe("x", Floats(2, 1), {1, 1, 2});
  Observe("x", Floats(6, 5), {1, 3, 2});
  EXPECT_EQ(Get("x").count, 8);
  EXPECT_EQ(Get("x").mean, 4);
}

TEST_F(CasesTest, StartUpBias) {
  ASSERT_OK(client_.Declare("x", {.window = WindowSpec::Decay(0.999)}));
  for (int i = 0; i < 3; ++i) {
    Observe("x", {-0.25, 0.5});
    EXPECT_THAT(EndsOf(Get("x")), Pair(-0.25, 0.5));
  }
}

TEST_F(CasesTest, TinyRange) {
  using enum Convention;
  for (const Convention convention : {kTensorFlow, kPyTorch, kOnnx, kCompressedTensors}) {
    const Recipe recipe = {.method = Method::kMinMax, .convention = convention};
    const Quantized q =
        Must(client_.Quantize("x", TensorView::Of(Floats{0, 1e-37F}), {.recipe = recipe}));
    EXPECT_THAT(FloatsOf(q.values), kAllFinite);
    EXPECT_GE(EndsOf(q.stats).second, 0x1p-100F);
  }
}

TEST_F(CasesTest, FarFromZero) {
  Floats x(10'000);
  for (size_t i = 0; i < x.size(); ++i) x[i] = 5 + 5 * static_cast<float>(i) / 9999;
  Observe("x", x);
  EXPECT_GE(EndsOf(Get("x", {.method = Method::kEntropy})).second, 9.9);
}

TEST_F(CasesTest, WrongMask) {
  const Shape shape = {1, 8, 128, 128};
  const Floats x(ElementCount(shape), 1);
  std::vector<int64_t> mask(128);
  std::fill_n(mask.begin(), 100, 1);
  Observe("x", x, shape, {.mask = TensorView::Of(mask.data(), {1, 128})});
  EXPECT_TRUE(FailsWith(client_.Flush(), kInvalidArgument, "mask_axes"));
  Observe("x", x, shape, {.mask = TensorView::Of(mask.data(), {1, 128}), .mask_axes = {0, 2}});
  EXPECT_EQ(Get("x").count, 8 * 100 * 128);
}

TEST_F(CasesTest, LongRun) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer holds on to freed memory";
#endif
  Floats x(1 << 18);
  std::iota(x.begin(), x.end(), 0);
  const Client client = Connect({.resend_buffer_bytes = 16 << 20, .summarize = Summarize::kServer});
  int64_t warm = 0;
  for (int i = 0; i < 10'000; ++i) {
    ASSERT_OK(client.Observe("x", TensorView::Of(x)));
    if (i == 1000) warm = ResidentBytes();
  }
  EXPECT_EQ(Must(client.Get("x")).count, int64_t{10'000} << 18);
  EXPECT_LT(ResidentBytes() - warm, 48 << 20);  // Server and SDK together, after 9 GiB more.
}

}  // namespace
}  // namespace calibrant
