#include "kernels/ranges/range.h"

#include <cfloat>
#include <cmath>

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

TEST(RangeTest, EveryRangeGivesFiniteOutputAndAPositiveScale) {
  const float values[] = {-FLT_MAX, -3e38F, -1, -1e-37F, -1e-45F, 0,
                          1e-45F,   1e-37F, 1,  3e38F,   FLT_MAX};
  for (const float low : values) {
    for (const float high : values) {
      for (int options = 0; options < 24; ++options) {
        Recipe recipe = {.method = options < 8 ? Method::kSigma : Method::kMinMax,
                         .bits = (options & 1) != 0 ? 2 : 16,
                         .narrow_range = (options & 2) != 0,
                         .symmetric = (options & 4) != 0};
        if (options >= 16 && low < high) {
          recipe.method = Method::kFixed;
          recipe.min = {low};
          recipe.max = {high};
        }
        const Range range = FindRange(recipe, DigestOf({low, high}), 1).value();
        ASSERT_GT(range.scale[0], 0);
        for (const float x : {low, high, kInf, -kInf}) {
          ASSERT_TRUE(std::isfinite(FakeQuantizeValue(x, GridsOf(recipe, range)[0])))
              << recipe.ToString() << " on " << low << ", " << high;
        }
      }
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
