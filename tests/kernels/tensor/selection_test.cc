#include "kernels/tensor/selection.h"

#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using Mask = Selection::Mask;

// The selection as 0s and 1s, which must not depend on where it is cut.
std::string Pattern(const Shape& shape, const Selection::Options& options) {
  const Selection selection = Must(Selection::Create(shape, options));
  const int64_t count = ElementCount(shape);
  std::vector<uint8_t> whole(count);
  selection.Expand(0, count, whole.data());
  for (int64_t cut = 0; cut <= count; ++cut) {
    std::vector<uint8_t> parts(count, 9);
    selection.Expand(cut, count - cut, parts.data() + cut);
    selection.Expand(0, cut, parts.data());
    EXPECT_EQ(parts, whole);
  }
  std::string pattern;
  for (const uint8_t keep : whole) pattern += keep != 0 ? '1' : '0';
  return pattern;
}

TEST(SelectionTest, MaskCoversTheLeadingAxesOrThoseNamed) {
  const Mask mask = {{2, 2}, {1, 0, 7, 1}};
  EXPECT_EQ(Pattern({2, 2, 2}, {.mask = mask}), "11001111");
  EXPECT_EQ(Pattern({2, 2, 2}, {.mask = mask, .mask_axes = {0, -1}}), "10101111");
  EXPECT_EQ(Pattern({2, 2, 2}, {.mask = mask, .mask_axes = {2, 1}}), "11011101");
  EXPECT_EQ(Pattern({2}, {.mask = Mask{{}, {0}}}), "00");
}

TEST(SelectionTest, LengthsDropThePadding) {
  EXPECT_EQ(Pattern({3, 2, 2}, {.lengths = {1, 0, 2}}), "110000001111");
  EXPECT_EQ(Pattern({3, 2, 2}, {.lengths = {1, 0, 2}, .last_valid = true}), "110000000011");
  EXPECT_EQ(Pattern({2, 3}, {.mask = Mask{{3}, {0, 1, 1}}, .mask_axes = {1}, .lengths = {2, 3}}),
            "010011");
}

TEST(SelectionTest, NeverGuesses) {
  const auto refused = [](const Shape& shape, const Selection::Options& options,
                          std::string_view text) {
    return FailsWith(Selection::Create(shape, options), kInvalidArgument, text);
  };
  const Mask mask = {{1, 2}, {1, 1}};
  EXPECT_TRUE(refused({3, 2}, {.mask = mask}, "mask_axes"));
  EXPECT_TRUE(refused({2}, {.mask = mask}, "mask_axes"));
  EXPECT_TRUE(refused({1, 2}, {.mask = mask, .mask_axes = {0}}, "mask_axes"));
  EXPECT_TRUE(refused({1, 2}, {.mask = mask, .mask_axes = {0, 2}}, "no axis 2"));
  EXPECT_TRUE(refused({1, 2}, {.mask = mask, .mask_axes = {1, -1}}, "twice"));
  EXPECT_TRUE(refused({1, 2}, {.mask_axes = {0}}, "needs a mask"));
  EXPECT_TRUE(refused({2, 2}, {.lengths = {1}}, "1 lengths"));
  EXPECT_TRUE(refused({2, 2}, {.lengths = {1, 3}}, "lengths[1] is 3"));
  EXPECT_TRUE(refused({2, 2}, {.last_valid = true}, "needs lengths"));
}

}  // namespace
}  // namespace calibrant
