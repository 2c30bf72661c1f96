#include "kernels/summary/window.h"

#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(WindowTest, ByDefaultHoldsEverything) {
  const WindowSpec spec;
  Window window(spec);
  window.Add(9, SummaryOf({0, 0}));
  EXPECT_FALSE(spec.IsLate(0, window.steps()));
  window.Add(0, SummaryOf({0, 0}));
  window.Add(4, SummaryOf({1, 2}));
  const Digest digest = window.Read(true);
  EXPECT_EQ(digest.total.count, 6);
  EXPECT_DOUBLE_EQ(digest.total.mean, 0.5);
  EXPECT_THAT(BinsOf(digest.TotalHistogram()), ElementsAre(Pair(0, 4), Pair(1, 1), Pair(2, 1)));
}

TEST(WindowTest, LastHoldsTheNewestDistinctStepsInAnyOrderOfArrival) {
  std::vector<int> steps = {1, 2, 2, 5, 5, 7, 30, 30, 31};
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::ranges::shuffle(steps, random);
    const WindowSpec spec = WindowSpec::Last(3);
    Window window(spec);
    for (const int step : steps) {
      if (!spec.IsLate(step, window.steps()))
        window.Add(step, SummaryOf({static_cast<float>(step)}));
    }
    const Digest digest = window.Read(true);
    EXPECT_THAT(BinsOf(digest.TotalHistogram()), ElementsAre(Pair(7, 1), Pair(30, 2), Pair(31, 1)));
    EXPECT_EQ(digest.total.min, 7);
    EXPECT_EQ(digest.total.max, 31);
    EXPECT_TRUE(spec.IsLate(6, window.steps()));
    EXPECT_FALSE(spec.IsLate(7, window.steps()));
  }
}

TEST(WindowTest, DecayWeighsEachStepByItsAge) {
  constexpr double kDecay = 0.9;
  const WindowSpec spec = WindowSpec::Decay(kDecay);
  Window window(spec);
  std::map<int, std::vector<float>> batches;
  for (int i = 0; i < 20; ++i) {  // Steps with gaps, of growing size.
    const int step = i + i / 3;
    for (int j = 0; j <= i; ++j) batches[step].push_back(static_cast<float>(3 * j - i % 5 + 2));
    window.Add(step, SummaryOf(batches[step]));
  }

  double steps = 0, min = 0, max = 0, weight = 0, sum = 0, squares = 0, twos = 0;
  for (const auto& [step, values] : batches) {
    const double w = std::pow(kDecay, batches.rbegin()->first - step);
    steps += w;
    min += w * std::min(values.front(), 0.0F);
    max += w * std::max(values.back(), 0.0F);
    for (const double x : values) {
      weight += w;
      sum += w * x;
      squares += w * x * x;
      twos += x == 2 ? w : 0;
    }
  }
  const Digest digest = window.Read(true);
  EXPECT_EQ(digest.total.count, 210);
  EXPECT_NEAR(digest.total.min, min / steps, 1e-12);
  EXPECT_NEAR(digest.total.max, max / steps, 1e-12);
  EXPECT_NEAR(digest.total.mean, sum / weight, 1e-12);
  EXPECT_NEAR(digest.total.variance, squares / weight - std::pow(sum / weight, 2), 1e-10);
  EXPECT_NEAR(BinsOf(digest.TotalHistogram())[2], twos, 1e-12);
  EXPECT_TRUE(spec.IsLate(15, window.steps()));  // Steps 16 to 25 are the newest eight.
  EXPECT_FALSE(spec.IsLate(16, window.steps()));
}

TEST(WindowTest, DecayAveragesTheTensorsExtremesNotItsChannels) {
  Window window(WindowSpec::Decay(0.5));
  window.Add(0, SummaryOf({6, 0}, {2, 1}));
  window.Add(1, SummaryOf({0, 6}, {2, 1}));
  const Digest digest = window.Read(false);
  EXPECT_DOUBLE_EQ(digest.total.max, 6);
  EXPECT_DOUBLE_EQ(digest.channels[0].max, 2);
  EXPECT_DOUBLE_EQ(digest.channels[1].max, 4);
}

TEST(WindowTest, AChannelWithOnlyAncientDataKeepsIt) {
  Window window(WindowSpec::Decay(0.5));
  window.Add(0, SummaryOf({3, 1}, {2, 1}));
  for (int64_t i = 1; i < 12; ++i) window.Add(i << 40, SummaryOf({kNan, 2}, {2, 1}));
  const Digest digest = window.Read(true);
  EXPECT_EQ(digest.channels[0].mean, 3);
  EXPECT_EQ(digest.channels[0].max, 3);
  EXPECT_EQ(digest.channels[1].mean, 2);
}

TEST(WindowTest, ExtendingIsAddingTheMergedSummaryAndItsPartsRebuildIt) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  const auto some = [&] {
    return SummaryOf({normal(random), normal(random), normal(random), -1}, {2, 1});
  };
  for (const WindowSpec spec : {WindowSpec(), WindowSpec::Last(3), WindowSpec::Decay(0.8)}) {
    Window extended(spec);
    Window rebuilt(spec);
    for (int i = 0; i < 80; ++i) {
      const auto step = static_cast<int64_t>(i / 2 + random() % 6);
      if (spec.IsLate(step, extended.steps())) continue;
      Summary merged = some();
      extended.Add(step, merged);
      for (auto more = random() % 4; more > 0; --more) {
        const Summary next = some();
        extended.Extend(next);
        merged.Merge(next);
      }
      rebuilt.Add(step, merged);
      rebuilt = Window(spec, rebuilt.steps(), rebuilt.tail());
      ASSERT_TRUE(rebuilt.Read(true) == extended.Read(true));
    }
  }
}

TEST(WindowTest, ALongDecayKeepsItsWeightsWhileTheTailIsRescaled) {
  Window window(WindowSpec::Decay(0.5));
  for (int step = 0; step < 1500; ++step) {
    window.Add(step, SummaryOf({1}));
    ASSERT_NEAR(BinsOf(window.Read(true).histograms[0])[1], 2 - std::pow(0.5, step), 1e-14);
  }
}

TEST(WindowSpecTest, ReadsWhatItWrites) {
  for (const char* text : {"all", "last:8", "decay:0.999"}) {
    EXPECT_EQ(Must(WindowSpec::Parse(text)).ToString(), text);
  }
  for (const char* text : {"", "last", "last:0", "last:8x", "last:99999", "decay:1", "decay:nan"}) {
    EXPECT_TRUE(FailsWith(WindowSpec::Parse(text), kInvalidArgument, text));
  }
}

}  // namespace
}  // namespace calibrant
