#include "kernels/tensor/tensor.h"

#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using testing::ElementsAre;

constexpr int kEight[] = {0, 1, 2, 3, 4, 5, 6, 7};

std::vector<int> Copied(const TensorView& view, int64_t first = 0) {
  std::vector<int> out(ElementCount(view.shape) - first);
  view.CopyTo(first, std::ssize(out), out.data());
  return out;
}

TEST(TensorViewTest, CopiesAnyStridesInRowMajorOrder) {
  EXPECT_THAT(Copied(TensorView::Of(kEight, {2, 2}), 1), ElementsAre(1, 2, 3));
  EXPECT_THAT(Copied(TensorView::Of(kEight + 2, {2, 2}, {4, 1})), ElementsAre(2, 3, 6, 7));
  EXPECT_THAT(Copied(TensorView::Of(kEight + 7, {2, 2}, {-4, -2})), ElementsAre(7, 5, 3, 1));
  EXPECT_THAT(Copied(TensorView::Of(kEight, {2, 3}, {1, 2}), 1), ElementsAre(2, 4, 1, 3, 5));
  EXPECT_THAT(Copied(TensorView::Of(kEight, {2, 1, 2}, {1, 99, 0})), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(Copied(TensorView::Of(kEight + 5, {})), ElementsAre(5));
}

TEST(ShapeTest, RefusesWhatCannotBeATensor) {
  EXPECT_OK(ValidateShape({0, 1 << 30}));
  EXPECT_TRUE(FailsWith(ValidateShape({2, -1}), kInvalidArgument, "negative"));
  EXPECT_TRUE(FailsWith(ValidateShape(Shape(9, 1)), kInvalidArgument, "9 axes"));
  EXPECT_TRUE(FailsWith(ValidateShape({0, 1LL << 32, 1LL << 32}), kInvalidArgument, "too many"));
}

TEST(ShapeTest, LaysChannelsAlongAnAxis) {
  const ChannelLayout layout = Must(LayoutAlong(-3, {2, 3, 4, 5}));
  EXPECT_EQ(layout.channels, 3);
  EXPECT_EQ(layout.inner, 20);
  EXPECT_TRUE(FailsWith(LayoutAlong(2, {2, 3}), kInvalidArgument, "[2,3] has no axis 2"));
  EXPECT_TRUE(FailsWith(LayoutAlong(0, {}), kInvalidArgument, "no axis 0"));
}

}  // namespace
}  // namespace calibrant
