// Exactly once, whatever breaks between the SDK and the disk.
#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "tests/client/cpp/server_fixture.h"
#include "tests/support/cutting_proxy.h"

namespace calibrant {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

class ResendTest : public ServerTest {
 protected:
  // Batch i holds the value i, so the histogram shows how often each counted.
  // Every third is quantized, and every tenth is followed by a bad one.
  static std::vector<double> Feed(
      const Client& client, int batches, int64_t max_size,
      const std::function<void(int)>& before_batch = [](int) {}) {
    std::mt19937 random(5);
    std::vector<double> sizes;
    for (int i = 0; i < batches; ++i) {
      before_batch(i);
      const Floats x(1 + random() % (i % 4 == 0 ? max_size : 100), static_cast<float>(i));
      sizes.push_back(static_cast<double>(x.size()));
      if (i % 3 == 0) {
        const Recipe whole_numbers = {.method = Method::kFixed, .min = {0}, .max = {255}};
        EXPECT_TRUE(
            FloatsOf(
                Must(client.Quantize("x", TensorView::Of(x), {.recipe = whole_numbers})).values) ==
            x);
      } else {
        EXPECT_OK(client.Observe("x", TensorView::Of(x)));
      }
      if (i % 10 != 0) continue;
      EXPECT_OK(client.Observe("x", TensorView::Of(x), {.step = -1}));
      EXPECT_TRUE(FailsWith(client.Quantize("x", TensorView::Of(x), {.batch = {.axis = 3}}),
                            kInvalidArgument, "axis 3"));
    }
    EXPECT_TRUE(FailsWith(client.Flush(), kInvalidArgument,
                          fmt::format("{} batches were refused", batches / 10)));
    return sizes;
  }

  void ExpectCountedOnce(const std::vector<double>& sizes) {
    const Stats stats = Get("x");
    EXPECT_EQ(stats.histogram.value().counts, sizes);
    EXPECT_EQ(stats.last_step, sizes.size() - 1);
  }
};

TEST_F(ResendTest, ConnectionsCutBetweenSmallBatchesAndReplies) {
  const CuttingProxy proxy(address_, 6000, 1);
  ExpectCountedOnce(Feed(Connect({.address = proxy.address()}), 200, 100));
  EXPECT_GT(proxy.cut_count(), 10);
}

TEST_F(ResendTest, ConnectionsCutBetweenSummaries) {
  const CuttingProxy proxy(address_, 6000, 1);
  ExpectCountedOnce(
      Feed(Connect({.address = proxy.address(), .summarize = Summarize::kClient}), 200, 100));
  EXPECT_GT(proxy.cut_count(), 10);
}

TEST_F(ResendTest, ConnectionsCutInsideLargeBatches) {
  const CuttingProxy proxy(address_, 12 << 20, 2);
  ExpectCountedOnce(Feed(Connect({.address = proxy.address(),
                                  .resend_buffer_bytes = 2 << 20,
                                  .summarize = Summarize::kServer}),
                         100, 900'000));
  EXPECT_GT(proxy.cut_count(), 5);
}

TEST_F(ResendTest, CommitsThatFailOrLeaveDoubt) {
  ExpectCountedOnce(Feed(client_, 100, 1000, [&](int i) {
    if (i % 10 == 5) (i % 20 == 5 ? faults_.lost : faults_.doubtful) = 1;
  }));
  EXPECT_EQ(faults_.lost + faults_.doubtful, 0);
}

TEST_F(ResendTest, Restarts) {
  ExpectCountedOnce(Feed(client_, 60, 900'000, [&](int i) {
    if (i % 12 == 5) Restart();
  }));
}

TEST_F(ResendTest, ManyRefusalsAroundADoubtfulCommit) {
  server_.reset();
  for (int i = 0; i < 1200; ++i) Observe("x", {1}, {}, {.step = -1});
  Observe("x", {1});
  faults_.doubtful = 1;
  server_ = StartServer();
  EXPECT_TRUE(FailsWith(client_.Flush(), kInvalidArgument, "1200 batches"));
}

TEST_F(ResendTest, ALostServerTimesOutAndCopiedBatchesWait) {
  const Client client = Connect({.reconnect_timeout = 100ms,
                                 .resend_buffer_bytes = 1 << 20,
                                 .summarize = Summarize::kServer});
  server_.reset();
  EXPECT_OK(client.Observe("x", TensorView::Of(Floats{1})));
  EXPECT_TRUE(FailsWith(client.Flush(), kUnavailable, address_));
  // These return an error, so they are withdrawn.
  EXPECT_TRUE(
      FailsWith(client.Observe("x", TensorView::Of(Floats(1 << 20, 2))), kUnavailable, "tensor x"));
  EXPECT_TRUE(FailsWith(client.Quantize("x", TensorView::Of(Floats{3})), kUnavailable, "tensor x"));
  EXPECT_OK(client.Observe("x", TensorView::Of(Floats{4})));

  server_ = StartServer();
  absl::Status status = client.Flush();
  for (int tries = 0; absl::IsUnavailable(status) && tries < 300; ++tries) status = client.Flush();
  EXPECT_OK(status);
  EXPECT_THAT(Get("x").histogram.value().values, ElementsAre(1, 4));
}

TEST_F(ResendTest, ClosingAgainDoesNotHideThatBatchesWereDropped) {
  const Client client = Connect({.reconnect_timeout = 0ms});
  server_.reset();
  EXPECT_OK(client.Observe("x", TensorView::Of(Floats{1})));
  EXPECT_EQ(client.Close().code(), kUnavailable);
  EXPECT_EQ(client.Close().code(), kUnavailable);
}

TEST_F(ResendTest, ADroppingClientCountsWhatItLeavesOutAndTheRestArrives) {
  // Three batches fit. A client that waited for room would wait for a day.
  const Client client = Connect({.reconnect_timeout = 24h,
                                 .resend_buffer_bytes = 140'000,
                                 .summarize = Summarize::kClient,
                                 .on_full = OnFull::kDrop});
  server_.reset();
  for (int i = 1; i <= 10; ++i)
    ASSERT_OK(client.Observe("x", TensorView::Of(Floats(10'000, static_cast<float>(i)))));
  EXPECT_EQ(client.dropped_count(), 7);
  EXPECT_THAT(warnings_, ElementsAre(testing::HasSubstr("dropping batches")));

  server_ = StartServer();
  ASSERT_OK(client.Close());
  EXPECT_EQ(client.dropped_count(), 7);
  const Bins bins = Get("x").histogram.value();
  EXPECT_THAT(bins.values, ElementsAre(1, 2, 3));
  EXPECT_THAT(bins.counts, testing::Each(10'000));
}

TEST_F(ResendTest, ClosingADroppingClientCountsWhatIsLeft) {
  const Client client = Connect({.reconnect_timeout = 0ms, .on_full = OnFull::kDrop});
  server_.reset();
  for (int i = 0; i < 2; ++i) ASSERT_OK(client.Observe("x", TensorView::Of(Floats{1})));
  EXPECT_EQ(client.Flush().code(), kUnavailable);
  EXPECT_EQ(client.dropped_count(), 0);
  EXPECT_OK(client.Close());
  EXPECT_EQ(client.dropped_count(), 2);
}

TEST_F(ResendTest, ADroppingClientLearnsSettingsInTheBackground) {
  ASSERT_OK(client_.Declare("declared", {.valid_range = {{0, 1}}}));
  // The values never fit, and their summary does.
  const Client client = Connect({.resend_buffer_bytes = 1 << 19, .on_full = OnFull::kDrop});
  Floats x(1 << 18, 0.5F);
  x[0] = 2;
  for (const char* name : {"declared", "new"}) {
    const int64_t before = client.dropped_count();
    int64_t batch_count = 0;
    for (; client.dropped_count() == before + batch_count; ++batch_count)
      ASSERT_OK(client.Observe(name, TensorView::Of(x)));
    EXPECT_GT(batch_count, 1) << "the first batch waited for its settings";
    ASSERT_OK(client.Flush());
  }
  EXPECT_EQ(Get("declared").count, (1 << 18) - 1);
  EXPECT_EQ(Get("new").count, 1 << 18);
  EXPECT_THAT(warnings_, testing::Contains(testing::HasSubstr("resend_buffer_bytes is 524288")));
}

TEST_F(ResendTest, ASourceThatFailsHalfWayCountsNothing) {
  const TensorSource source = {
      DType::kFloat32, {3 << 20}, [](int64_t offset, std::span<std::byte> /*out*/) {
        return offset < 5 << 20 ? absl::OkStatus() : DataLoss("the file shrank");
      }};
  for (const int64_t buffer : {1 << 20, 64 << 20}) {
    const Client client = Connect({.resend_buffer_bytes = buffer, .summarize = Summarize::kServer});
    EXPECT_TRUE(FailsWith(client.Observe("bad", source), kDataLoss, "the file shrank"));
    EXPECT_OK(client.Observe("good", TensorView::Of(Floats{1})));
    EXPECT_OK(client.Flush());
  }
  EXPECT_EQ(client_.Get("bad").status().code(), kNotFound);
  EXPECT_EQ(Get("good").count, 2);
}

TEST_F(ResendTest, AServerThatHasForgottenTheWriterIsFineUnlessABatchIsInDoubt) {
  Observe("x", {1});
  ASSERT_OK(client_.Flush());
  const Client doubting = Connect();
  faults_.lost = 1'000'000;
  ASSERT_OK(doubting.Quantize("x", TensorView::Of(Floats{2})));
  server_.reset();
  faults_.lost = 0;
  server_ = StartServer("another.db");

  EXPECT_TRUE(FailsWith(doubting.Flush(), kDataLoss, "cannot tell which batches"));
  EXPECT_EQ(client_.Get("x").status().code(), kNotFound);
  Observe("x", {3});
  EXPECT_THAT(Get("x").histogram.value().values, ElementsAre(3));
}

}  // namespace
}  // namespace calibrant
