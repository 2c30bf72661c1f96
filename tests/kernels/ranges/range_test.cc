#include "kernels/ranges/range.h"

#include <cfloat>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/summary/window.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using Ends = std::pair<float, float>;

Ends EndsOf(const Recipe& recipe, const std::vector<float>& values) {
  const Range range = FindRange(recipe, DigestOf(values), 1).value();
  return {range.min.at(0), range.max.at(0)};
}

TEST(RangeTest, SigmaUsesThePopulationDeviation) {
  EXPECT_EQ(EndsOf({}, {-1, 3}), Ends(-5, 7));
  EXPECT_EQ(EndsOf({.k = 1.5}, {-1, 3}), Ends(-2, 4));
  // 1 +- 3 sqrt(2/3) is [-1.44949, 3.44949].
  EXPECT_EQ(EndsOf({.decimals = 2}, {0, 1, 2}), Ends(-1.45F, 3.45F));
}

TEST(RangeTest, MeasuredRangesHoldZeroAndFixedOnesAreAsGiven) {
  EXPECT_EQ(EndsOf({.method = Method::kMinMax}, {2, 5}), Ends(0, 5));
  EXPECT_EQ(EndsOf({.method = Method::kMinMax}, {-5, -2}), Ends(-5, 0));
  EXPECT_EQ(
      EndsOf(
          {.method = Method::kFixed, .min = {2.25}, .max = {5}, .symmetric = true, .decimals = 0},
          {}),
      Ends(2.25, 5));
}

TEST(RangeTest, SymmetricFollowsTensorFlowsRatio) {
  Recipe recipe = {.method = Method::kMinMax, .symmetric = true};
  EXPECT_EQ(EndsOf(recipe, {-1, 127}), Ends(-128, 127));
  EXPECT_EQ(EndsOf(recipe, {-128, 1}), Ends(-128, 127));
  recipe.narrow_range = true;
  EXPECT_EQ(EndsOf(recipe, {-1, 127}), Ends(-127, 127));
}

TEST(RangeTest, EachChannelHasItsOwn) {
  const Range range = FindRange({.method = Method::kMinMax, .per_channel = true},
                                DigestOf({-55, kNan, 0, 200, kNan, 510}, {3, 1}), 3)
                          .value();
  EXPECT_THAT(range.min, ElementsAre(-55, 0, 0));
  EXPECT_THAT(range.max, ElementsAre(200, 0, 510));
  EXPECT_THAT(range.scale, ElementsAre(1, 1, 2));
  EXPECT_THAT(range.zero_point, ElementsAre(55, 0, 0));
}

TEST(RangeTest, NeedsDataUnlessFixed) {
  EXPECT_FALSE(FindRange({}, DigestOf({kNan}), 1).has_value());
  const Recipe fixed = {.method = Method::kFixed, .min = {-1}, .max = {1}, .per_channel = true};
  EXPECT_THAT(FindRange(fixed, {}, 2).value().max, ElementsAre(1, 1));
}

std::vector<Recipe> EveryKindOfRecipe() {
  std::vector<Recipe> recipes;
  for (const auto& method : EnumNames<Method>::kAll) {
    recipes.push_back({.method = method.first, .format = Format::kFp8E4M3});
    recipes.push_back({.method = method.first, .format = Format::kFp8E5M2});
    for (int options = 0; options < 24; ++options) {
      recipes.push_back({.method = method.first,
                         .bits = (options & 1) != 0 ? 2 : 16,
                         .narrow_range = (options & 2) != 0,
                         .symmetric = (options & 4) != 0,
                         .convention = static_cast<Convention>(1 + options / 8)});
    }
  }
  return recipes;
}

TEST(RangeTest, EveryRangeGivesFiniteOutputAndAPositiveScale) {
  const float values[] = {-FLT_MAX, -3e38F, -1, -1e-37F, -1e-45F, 0,
                          1e-45F,   1e-37F, 1,  3e38F,   FLT_MAX};
  for (const float low : values) {
    for (const float high : values) {
      const Digest digest = DigestOf({low, high});
      for (Recipe recipe : EveryKindOfRecipe()) {
        if (recipe.method == Method::kFixed) {
          recipe.min = {low};
          recipe.max = {high};
        }
        if (low > high || !recipe.Validate().ok()) continue;
        const Range range = FindRange(recipe, digest, 1).value();
        const Cost cost = EstimateCost(recipe, range, digest).value();
        bool finite =
            range.scale[0] > 0 && !std::isnan(cost.sqnr_db) && !std::isnan(cost.clipped_fraction);
        for (const float x : {low, high, kInf, -kInf}) {
          finite = finite && std::isfinite(FakeQuantizeValue(x, GridsOf(recipe, range)[0]));
        }
        ASSERT_TRUE(finite) << recipe.ToString() << " on " << low << ", " << high;
      }
    }
  }
}

TEST(RangeTest, PercentilesTakeTheNearestRank) {
  std::vector<float> values(200);
  std::iota(values.begin(), values.end(), -49);
  EXPECT_EQ(EndsOf({.method = Method::kPercentile, .percentile = 90}, values), Ends(-40, 140));
  EXPECT_EQ(EndsOf({.method = Method::kPercentile, .percentile = 100}, values), Ends(-49, 150));
  EXPECT_EQ(
      EndsOf({.method = Method::kPercentile, .percentile = 90, .format = Format::kFp8E4M3}, values),
      Ends(-130, 130));
}

TEST(RangeTest, Fp8NeverClipsItsOwnMaximum) {
  for (const Format format : {Format::kFp8E4M3, Format::kFp8E5M2}) {
    for (int amax = 1; amax < 100; ++amax) {
      const auto x = static_cast<float>(amax);
      const Recipe recipe = {.format = format};
      const Grid grid = GridsOf(recipe, FindRange(recipe, DigestOf({x}), 1).value())[0];
      EXPECT_FALSE(IsClipped(-x, grid)) << amax;
      EXPECT_FLOAT_EQ(FakeQuantizeValue(kInf, grid), x);
    }
  }
}

TEST(RangeTest, DecayForgetsAnOldOutlierUnderEveryMethod) {
  std::vector<float> ramp(1000);
  std::iota(ramp.begin(), ramp.end(), 1);
  Window window(WindowSpec::Decay(0.5));
  window.Add(0, SummaryOf({-1e6, 1e6}));
  for (int step = 1; step < 60; ++step) window.Add(step, SummaryOf(ramp));
  for (const Method method :
       {Method::kMinMax, Method::kPercentile, Method::kMse, Method::kEntropy, Method::kSmoothL1}) {
    const Range range =
        FindRange({.method = method, .percentile = 100}, window.Read(true), 1).value();
    EXPECT_NEAR(range.min[0], 0, 1e-6) << NameOf(method);
    EXPECT_NEAR(range.max[0], 1000, 15) << NameOf(method);
  }
}

TEST(RangeTest, AnySplitOrderAndMergeGivesTheSameBits) {
  std::mt19937 random(6);
  std::student_t_distribution<float> heavy_tailed(3);
  for (int round = 0; round < 12; ++round) {
    std::vector<float> values(2 * (1 + random() % 3000));
    for (float& x : values) x = std::max(heavy_tailed(random), round % 2 == 0 ? 0 : -kInf);
    const ChannelLayout layout = {2, 1};
    Digest whole;
    whole.Add(SummaryOf(values, layout, HistogramMode::kChannel), 1, {});

    std::vector<Summary> parts;
    for (auto at = values.begin(); at != values.end();) {
      const auto end = at + 2 * static_cast<int64_t>(1 + random() % ((values.end() - at) / 2));
      parts.push_back(SummaryOf({std::exchange(at, end), end}, layout, HistogramMode::kChannel));
    }
    std::ranges::shuffle(parts, random);
    for (; parts.size() > 2; parts.pop_back())
      parts[random() % (parts.size() - 1)].Merge(parts.back());
    Digest merged;
    for (const Summary& part : parts) merged.Add(part, 1, {});

    for (const Method method :
         {Method::kMinMax, Method::kPercentile, Method::kMse, Method::kEntropy}) {
      const Recipe recipe = {.method = method,
                             .percentile = 99,
                             .bits = 4 + round % 5,
                             .symmetric = round % 3 == 0,
                             .per_channel = round % 4 < 2};
      EXPECT_TRUE(FindRange(recipe, merged, 2) == FindRange(recipe, whole, 2)) << recipe.ToString();
    }
  }
}

TEST(RecipeTest, SaysWhatIsWrong) {
  const auto refused = [](const Recipe& recipe, std::string_view text) {
    return FailsWith(recipe.Validate(), kInvalidArgument, text);
  };
  EXPECT_TRUE(refused({.bits = 1}, "bits"));
  EXPECT_TRUE(refused({.bits = 17}, "17"));
  EXPECT_TRUE(refused({.k = kNan}, "k must"));
  EXPECT_TRUE(refused({.method = Method::kPercentile, .percentile = 101}, "percentile"));
  EXPECT_TRUE(refused({.format = Format::kFp8E4M3, .bits = 4}, "for format int"));
  EXPECT_TRUE(refused({.narrow_range = true, .convention = Convention::kPyTorch}, "narrow_range"));
  EXPECT_TRUE(refused({.narrow_range = true, .symmetric = true, .convention = Convention::kOnnx},
                      "narrow_range"));
  EXPECT_TRUE(refused({.decimals = -1}, "decimals"));
  EXPECT_TRUE(refused({.min = {0}, .max = {1}}, "need method fixed"));
  EXPECT_TRUE(refused({.method = Method::kFixed}, "needs min and max"));
  EXPECT_TRUE(refused({.method = Method::kFixed, .min = {1}, .max = {1}}, "[1, 1]"));
  EXPECT_TRUE(refused({.method = Method::kFixed, .min = {0}, .max = {kInf}}, "finite"));
  EXPECT_OK((Recipe{.method = Method::kFixed, .min = {0}, .max = {0}}.Validate()));
  EXPECT_TRUE(
      FailsWith(Recipe{.min = {0, 0}}.CheckChannels(3), kInvalidArgument, "2 fixed ranges for 3"));
}

}  // namespace
}  // namespace calibrant
