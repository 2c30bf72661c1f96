#include "tests/client/cpp/server_fixture.h"
#include "tests/support/cutting_proxy.h"

namespace calibrant {
namespace {

using CollectorTest = ServerTest;
using testing::ElementsAre;

TEST_F(CollectorTest, MergedSummariesDescribeTheValues) {
  const Floats x = {1, -2, 3, 4, 5, 99};
  Collector first;
  Collector second;
  ASSERT_OK(
      first.Observe("x", TensorView::Of(x.data(), {3, 2}), {.axis = 1, .lengths = {2, 2, 1}}));
  ASSERT_OK(second.Declare("x:0", {.axis = 1}));
  ASSERT_OK(second.Observe("x", TensorView::Of(x.data(), {2, 2}, {1, 2}), {.axis = 0}));
  ASSERT_OK(second.Declare("idle"));
  ASSERT_OK(first.Merge(second));

  const Client net = client_.Scope("net");
  EXPECT_TRUE(Must(net.Merge(first, {.key = "k", .step = 3})));
  EXPECT_FALSE(Must(net.Merge(first, {.key = "k"})));
  const Stats stats = Get("net/x");
  EXPECT_THAT(stats.channels.value().count, ElementsAre(5, 4));
  EXPECT_THAT(stats.channels.value().max, ElementsAre(5, 4));
  EXPECT_THAT(stats.histogram.value().counts, ElementsAre(2, 2, 2, 2, 1));
  EXPECT_EQ(stats.last_step, 3);
  EXPECT_EQ(Get("net/idle").count, 0);
}

TEST_F(CollectorTest, AnswersAsTheServerDoes) {
  const Floats x = {4, 1, 3, 2};
  Collector collector;
  for (const char* name : {"layer1", "layer2/w", "head"})
    ASSERT_OK(collector.Observe(name, TensorView::Of(x)));
  const Client net = client_.Scope("net");
  ASSERT_OK(net.Merge(collector).status());

  const Recipe recipe = {.method = Method::kMse, .bits = 2};
  const ListOptions options = {.recipe = recipe, .match = "layer*", .quantiles = {0.5, 1}};
  const std::vector<Stats> ours = Must(collector.List(options));
  const std::vector<Stats> theirs = Must(net.List(options));
  ASSERT_EQ(ours.size(), 2);
  ASSERT_EQ(theirs.size(), 2);
  EXPECT_EQ("net/" + ours[1].name, theirs[1].name);
  EXPECT_THAT(ours[1].quantiles, ElementsAre(2.5, 4));
  EXPECT_EQ(ours[1].quantiles, theirs[1].quantiles);
  EXPECT_EQ(ours[1].range.value().max, theirs[1].range.value().max);
  EXPECT_EQ(ours[1].sqnr_db, theirs[1].sqnr_db);
  EXPECT_THAT(Must(net.Get("head", {.quantiles = {0}})).quantiles, ElementsAre(1));
  EXPECT_TRUE(FailsWith(collector.Get("tail"), kNotFound, "tensor tail"));
  EXPECT_TRUE(FailsWith(collector.Get("head", {.snapshot = "v1"}), kInvalidArgument, "snapshots"));
}

TEST_F(CollectorTest, AnErrorNamesTheTensorAndChangesNothing) {
  const Floats x = {1, 2};
  Collector collector;
  Collector other;
  ASSERT_OK(collector.Observe("b", TensorView::Of(x)));
  ASSERT_OK(other.Observe("a", TensorView::Of(x)));
  ASSERT_OK(other.Declare("b", {.axis = 0}));
  EXPECT_TRUE(FailsWith(collector.Merge(other), kAlreadyExists, "tensor b: it exists with"));
  EXPECT_TRUE(FailsWith(collector.Observe("c", TensorView::Of(x), {.axis = 1}), kInvalidArgument,
                        "tensor c: shape [2] has no axis 1"));
  EXPECT_TRUE(FailsWith(collector.Observe("b", TensorView::Of(x), {.step = 1}), kInvalidArgument,
                        "give the step to Merge"));
  EXPECT_EQ(collector.entries().size(), 1);
}

TEST_F(CollectorTest, LargeMergesCountOnceThroughCutConnections) {
  constexpr int64_t kChannels = 60'000;  // Their summary takes two chunks.
  const Floats x(kChannels, 1);
  Collector collector;
  for (const char* name : {"a", "b", "c"})
    ASSERT_OK(collector.Observe(name, TensorView::Of(x), {.axis = 0}));
  const CuttingProxy proxy(address_, 12 << 20, 3);
  const Client client = Connect({.address = proxy.address()});
  for (int i = 0; i < 6; ++i) {
    faults_.doubtful = i % 2;
    EXPECT_TRUE(Must(client.Merge(collector)));
  }
  EXPECT_GT(proxy.cut_count(), 2);
  for (const char* name : {"a", "b", "c"}) EXPECT_EQ(Get(name).count, 6 * kChannels);
}

}  // namespace
}  // namespace calibrant
