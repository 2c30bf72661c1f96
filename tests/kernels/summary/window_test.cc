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
  Window window;
  window.Add(9, SummaryOf({0, 0}));
  EXPECT_FALSE(window.IsLate(0));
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
    Window window(WindowSpec::Last(3));
    for (const int step : steps) {
      if (!window.IsLate(step)) window.Add(step, SummaryOf({static_cast<float>(step)}));
    }
    const Digest digest = window.Read(true);
    EXPECT_THAT(BinsOf(digest.TotalHistogram()), ElementsAre(Pair(7, 1), Pair(30, 2), Pair(31, 1)));
    EXPECT_EQ(digest.total.min, 7);
    EXPECT_EQ(digest.total.max, 31);
    EXPECT_TRUE(window.IsLate(6));
    EXPECT_FALSE(window.IsLate(7));
  }
}

TEST(WindowTest, DecayWeighsEachStepByItsAge) {
  constexpr double kDecay = 0.9;
  Window window(WindowSpec::Decay(kDecay));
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
  EXPECT_TRUE(window.IsLate(15));  // Steps 16 to 25 are the newest eight.
  EXPECT_FALSE(window.IsLate(16));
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

TEST(WindowTest, ItsChangesRebuildIt) {
  std::mt19937 random(2);
  for (const WindowSpec spec : {WindowSpec(), WindowSpec::Last(3), WindowSpec::Decay(0.8)}) {
    Window window(spec);
    std::map<int64_t, std::string> stored;
    for (int i = 0; i < 80; ++i) {
      const auto step = static_cast<int64_t>(i / 2 + random() % 6);
      if (!window.IsLate(step))
        window.Add(step, SummaryOf({static_cast<float>(random() % 99), -1}, {2, 1}));
      if (random() % 3 != 0) continue;

      const Window::Changes changes = window.TakeChanges();
      stored.erase(stored.lower_bound(0), stored.lower_bound(changes.oldest_step));
      for (const Window::Row& row : changes.rows) stored[row.step] = row.data;
      ASSERT_LE(stored.size(), Window::kOpenDecaySteps + 1);
      std::vector<Window::Row> rows;
      rows.reserve(stored.size());
      for (const auto& [row_step, data] : stored) rows.push_back({row_step, data});
      ASSERT_TRUE(Must(Window::FromRows(spec, rows)).Read(true) == window.Read(true));
    }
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
