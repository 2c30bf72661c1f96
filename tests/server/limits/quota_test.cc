#include "server/limits/quota.h"

#include <gmock/gmock.h>

#include <optional>
#include <vector>

namespace calibrant {
namespace {

using testing::ElementsAre;

TEST(QuotaTest, ServesInOrderSoThatALargeLeaseIsNotStarved) {
  Quota quota(10);
  std::vector<int> granted;
  Quota::Lease first(quota);
  Quota::Lease large(quota);
  Quota::Lease small(quota);
  ASSERT_TRUE(first.TryReserve(6));
  EXPECT_FALSE(large.Reserve(99, [&] { granted.push_back(99); }));
  EXPECT_FALSE(small.Reserve(1, [&] { granted.push_back(1); }));
  first.Resize(0);
  EXPECT_THAT(granted, ElementsAre(99));
  EXPECT_EQ(quota.used(), 10);
  EXPECT_TRUE(small.waiting());
  large.Resize(9);
  EXPECT_THAT(granted, ElementsAre(99, 1));
}

TEST(QuotaTest, OneThatLeavesTheQueueLetsTheNextIn) {
  Quota quota(10);
  Quota::Lease over(quota);
  over.Resize(12);
  std::optional<Quota::Lease> leaving(quota);
  Quota::Lease next(quota);
  EXPECT_FALSE(leaving->Reserve(8, [] { ADD_FAILURE(); }));
  EXPECT_FALSE(next.Reserve(2, [] {}));
  over.Resize(5);
  EXPECT_TRUE(next.waiting());
  leaving.reset();
  EXPECT_FALSE(next.waiting());
  EXPECT_EQ(quota.used(), 7);
}

}  // namespace
}  // namespace calibrant
