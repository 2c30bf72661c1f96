#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "tests/client/cpp/server_fixture.h"

namespace calibrant {
namespace {

using ClientTest = ServerTest;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

TEST_F(ClientTest, NamesAreRelativeToAScope) {
  const Client run = client_.Scope("net").Scope("run1");
  for (const char* name : {"/Conv_output_0", "a:0:0", "b"})
    ASSERT_OK(run.Observe(name, TensorView::Of(Floats{1})));
  Observe("net/run10/b", {1});
  EXPECT_THAT(Must(run.List()), ElementsAre(Field(&Stats::name, "net/run1//Conv_output_0"),
                                            Field(&Stats::name, "net/run1/a:0:0"),
                                            Field(&Stats::name, "net/run1/b")));
  EXPECT_TRUE(FailsWith(run.Get("c"), kNotFound, "did you mean net/run1/b"));
  EXPECT_EQ(Must(run.Delete("b:0")), 1);
  EXPECT_EQ(Must(run.Delete("", /*recursive=*/true)), 2);
  EXPECT_EQ(Must(client_.List()).size(), 1);
}

TEST_F(ClientTest, ListsPastAPageAndPastAMessage) {
  for (int i = 0; i < 1100; ++i) Observe(fmt::format("many/{:04}", i), {1});
  for (int i = 0; i < 3; ++i) Observe(fmt::format("wide/{}", i), Floats(65536, 1), {}, {.axis = 0});
  const std::vector<Stats> many = Must(client_.Scope("many").List());
  ASSERT_EQ(many.size(), 1100);
  EXPECT_EQ(many[1000].name, "many/1000");
  const std::vector<Stats> wide =
      Must(client_.Scope("wide").List({.recipe = Recipe{.per_channel = true}}));
  ASSERT_EQ(wide.size(), 3);
  EXPECT_EQ(wide[2].range.value().max.size(), 65536);
}

TEST_F(ClientTest, AVocabularyByChannelWorksInEveryCall) {
  constexpr int64_t kVocabulary = 262'144;
  Floats x(kVocabulary);
  std::iota(x.begin(), x.end(), 1.0F);
  const TensorView logits = TensorView::Of(x.data(), {1, kVocabulary});
  const Client scope = client_.Scope("logits");
  ASSERT_OK(scope.Observe("x", logits, {.axis = 1}));
  ASSERT_OK(scope.Flush());
  const Client summarizing = Connect({.summarize = Summarize::kClient});
  ASSERT_OK(summarizing.Observe("logits/x", logits));
  ASSERT_OK(summarizing.Close());
  Collector collector;
  ASSERT_OK(collector.Observe("x", logits, {.axis = 1}));
  ASSERT_OK(scope.Merge(collector));

  // Each value is the top of its channel's range. The recipe alone takes 2 MiB.
  const Recipe fixed = {.method = Method::kFixed, .min = Floats(kVocabulary, 0), .max = x};
  const Floats y = FloatsOf(Must(scope.Quantize("x", logits, {.recipe = fixed})).values);
  const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-6F * b; };
  EXPECT_TRUE(std::ranges::equal(y, x, is_near));

  const Recipe by_channel = {.method = Method::kMinMax, .per_channel = true};
  const Stats stats = Must(scope.Get("x", {.recipe = by_channel}));
  EXPECT_EQ(stats.count, 4 * kVocabulary);
  EXPECT_TRUE(stats.channels.value().max == x);
  EXPECT_TRUE(Must(scope.List()).at(0).channels.value().min == x);
}

TEST_F(ClientTest, ATensorTooLargeToQuantizeIsRefusedWithoutBeingRead) {
  const TensorSource terabyte = {
      DType::kFloat32, {1 << 19, 1 << 19}, [](int64_t /*offset*/, std::span<std::byte> /*out*/) {
        return DataLoss("it was read");
      }};
  const auto discard = [](int64_t /*offset*/, std::span<const std::byte> /*data*/) {
    return absl::OkStatus();
  };
  EXPECT_TRUE(FailsWith(client_.Quantize("x", terabyte, discard), kResourceExhausted,
                        "--max-tensor-bytes"));
  Observe("x", {1});
  EXPECT_EQ(Get("x").count, 1);
}

TEST_F(ClientTest, FlushReportsEachRefusalOnceAndTheRestCounts) {
  Observe("x", {1, 2}, {}, {.axis = 0});
  Observe("x", {1, 2, 3});
  Observe("y", {1}, {}, {.step = -1});
  Observe("x", {3, 4});
  EXPECT_EQ(Must(client_.Get("x")).count, 4);
  const absl::Status status = client_.Flush();
  EXPECT_TRUE(FailsWith(status, kInvalidArgument, "tensor x: shape [3]"));
  EXPECT_TRUE(FailsWith(status, kInvalidArgument, "tensor y: step"));
  EXPECT_OK(client_.Flush());
}

TEST_F(ClientTest, SomeFaultsAreFoundBeforeSending) {
  const float x = 1;
  EXPECT_TRUE(FailsWith(client_.Observe("a\xFF", TensorView::Of(&x, {})), kInvalidArgument,
                        "tensor a\\xff"));
  EXPECT_TRUE(FailsWith(client_.Observe("x", TensorView::Of(&x, {-1})), kInvalidArgument,
                        "tensor x: shape [-1]"));
  EXPECT_TRUE(FailsWith(client_.Observe("x", TensorView::Of(&x, {1}, {1, 1})), kInvalidArgument,
                        "2 strides"));
  EXPECT_TRUE(FailsWith(client_.Quantize("x", TensorView::Of<float>(nullptr, {1})),
                        kInvalidArgument, "null"));
}

TEST_F(ClientTest, ALargeMaskTravelsInChunksToo) {
  const Floats x(3'000'000, 1);
  std::vector<uint8_t> mask(x.size());
  for (size_t i = 0; i < mask.size(); i += 3) mask[i] = 1;
  Observe("x", x, {}, {.mask = TensorView::Of(mask)});
  EXPECT_EQ(Get("x").count, 1'000'000);
}

TEST_F(ClientTest, ValueIsTheNewestBatchOrSaysWhyNot) {
  Observe("plain", {1});
  EXPECT_TRUE(FailsWith(client_.Value("plain"), kFailedPrecondition, "keep_last"));
  ASSERT_OK(client_.Declare("x", {.keep_last = true}));
  EXPECT_TRUE(FailsWith(client_.Value("x"), kFailedPrecondition, "no batch yet"));

  Floats x(1'500'000);
  std::iota(x.begin(), x.end(), 0.5F);
  ASSERT_OK(client_.Quantize("x", TensorView::Of(x.data(), {3, 500'000})));
  Restart();
  const Tensor kept = Must(client_.Value("x:0"));
  EXPECT_EQ(kept.shape, (Shape{3, 500'000}));
  EXPECT_TRUE(FloatsOf(kept) == x);

  ASSERT_OK(client_.Observe("x", TensorView::Of(x.data(), {kMaxKeptBytes / 4 + 1}, {0})));
  EXPECT_TRUE(FailsWith(client_.Value("x"), kFailedPrecondition, "64 MiB"));
}

TEST_F(ClientTest, WarnsOnceForEachNameWithLateBatches) {
  ASSERT_OK(client_.Declare("x", {.window = WindowSpec::Last(1)}));
  for (const int step : {5, 1, 2}) Observe("x", {1}, {}, {.step = step});
  EXPECT_EQ(Get("x").late_count, 2);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("tensor x")));
}

TEST_F(ClientTest, TheLastHandleFlushesAndWarnsOfWhatNobodyAskedAbout) {
  ASSERT_OK(Connect().Observe("x", TensorView::Of(Floats{1})));
  EXPECT_EQ(Get("x").count, 1);
  ASSERT_OK(Connect().Observe("x", TensorView::Of(Floats{1}), {.step = -1}));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("tensor x: step")));
}

TEST_F(ClientTest, AClosedClientSaysSo) {
  ASSERT_OK(client_.Close());
  EXPECT_TRUE(FailsWith(client_.Observe("x", TensorView::Of(Floats{1})), kCancelled, "closed"));
  EXPECT_TRUE(FailsWith(client_.Get("x"), kCancelled, "closed"));
}

TEST_F(ClientTest, EachUpdatingQuantizeSeesItsOwnBatchAloneUnderLastOne) {
  ASSERT_OK(client_.Declare(
      "x", {.window = WindowSpec::Last(1), .recipe = Recipe{.method = Method::kMinMax}}));
  std::vector<std::jthread> threads;
  for (int i = 1; i <= 4; ++i) {
    threads.emplace_back(
        [client = i % 2 == 0 ? client_ : Connect(), top = static_cast<float>(255 * i)] {
          for (int round = 0; round < 50; ++round) {
            ASSERT_EQ(EndsOf(Must(client.Quantize("x", TensorView::Of(Floats{top}))).stats).second,
                      top);
          }
        });
  }
}

}  // namespace
}  // namespace calibrant
