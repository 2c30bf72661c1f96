#include "kernels/summary/histogram.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace calibrant {
namespace {

template <typename Count>
std::map<int, Count> CountsByIndex(const BasicHistogram<Count>& histogram) {
  std::map<int, Count> bins;
  histogram.ForEachBin([&](int bin, Count count) {
    EXPECT_TRUE(bins.empty() || bin > bins.rbegin()->first);
    bins[bin] = count;
  });
  return bins;
}

TEST(HistogramTest, RanksAreThoseOfTheSortedValues) {
  std::mt19937 random(2);
  for (const int64_t count : {1, 2, 100, 2048, 2049, 9000}) {
    Histogram histogram;
    std::vector<int> bins;
    for (int64_t i = 0; i < count; ++i) {
      const int reach = i % 3 == 0 ? kMaxBin : 2;
      histogram.Add(bins.emplace_back(std::uniform_int_distribution(-reach, reach)(random)));
    }
    std::ranges::sort(bins);
    EXPECT_EQ(histogram.BinsAt(std::array<int64_t, 4>{0, count / 7, count / 2, count - 1}),
              (std::array{bins[0], bins[count / 7], bins[count / 2], bins.back()}));
    EXPECT_EQ(histogram.CountIn(0), std::ranges::count(bins, 0));
  }
}

TEST(HistogramTest, ListedPagedAndDrainedValuesAllCountAlike) {
  std::mt19937 random(1);
  std::vector<uint32_t> table(kBinTableSize);
  Histogram total;
  std::map<int, int64_t> expected;
  for (int round = 0; round < 60; ++round) {
    const int reach = round % 5 == 0 ? kMaxBin : 300;
    const int centre = round % 5 == 0 ? 0 : (round % 5 - 2) * 9000;
    const int64_t count = 1 + static_cast<int64_t>(random() % (2 * Histogram::kMaxListed));
    Histogram part;
    std::map<int, int64_t> bins;
    for (int64_t i = 0; i < count; ++i) {
      const int bin = centre + std::uniform_int_distribution(-reach, reach)(random);
      ++bins[bin];
      ++expected[bin];
      if (round % 3 == 0) part.Add(bin);
      if (round % 3 == 1) part.Add(bin, 1);
      if (round % 3 == 2) ++table[bin + kBinTableZero];
    }
    if (round % 3 == 2) part.Drain(table.data(), count, bins.begin()->first, bins.rbegin()->first);
    ASSERT_EQ(CountsByIndex(part), bins);
    total.Merge(part);

    WeightedHistogram halved;
    halved.Merge(part, 0.5);
    EXPECT_EQ(CountsByIndex(halved).begin()->second,
              0.5 * static_cast<double>(bins.begin()->second));
  }
  EXPECT_EQ(CountsByIndex(total), expected);
  EXPECT_EQ(table, std::vector<uint32_t>(kBinTableSize));
}

TEST(HistogramTest, EqualityIgnoresHowValuesAreHeld) {
  Histogram listed;
  Histogram paged;
  listed.Add(7);
  paged.Add(7, 1);
  EXPECT_EQ(listed, paged);
  listed.Add(7);
  EXPECT_NE(listed, paged);
}

}  // namespace
}  // namespace calibrant
