#include "server/limits/pace.h"

#include <future>
#include <latch>
#include <thread>

#include "server/rpc/worker_pool.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

TEST(PaceTest, SlowCallsTakeTurnsAndAQuickOneNeedsNone) {
  SlowLane lane(/*cores=*/1, /*bytes=*/0);
  Pace holder(lane, [] { return false; });
  while (lane.call_count() == 0) ASSERT_OK(holder.Check());

  std::atomic<bool> has_had_turn = false;
  const std::jthread other([&] {
    Pace pace(lane, [] { return false; });
    while (lane.call_count() < 2) EXPECT_OK(pace.Check());
    has_had_turn = true;
  });
  while (lane.call_count() < 2) std::this_thread::yield();
  EXPECT_OK(Pace(lane, [] { return false; }).Check());
  EXPECT_FALSE(has_had_turn);
  while (!has_had_turn) ASSERT_OK(holder.Check());
}

TEST(PaceTest, ALargeReadWaitsForMemoryUntilItsClientGoesAndASmallOneDoesNot) {
  SlowLane lane(/*cores=*/1, /*bytes=*/10 << 20);
  Pace first(lane, [] { return false; });
  const Pace::Memory all = Must(first.Reserve(50 << 20));
  EXPECT_EQ(Must(first.Reserve(8 << 20)), all);

  Pace second(lane, [] { return true; });
  EXPECT_EQ(Must(second.Reserve(1 << 20)), nullptr);
  EXPECT_EQ(second.Reserve(8 << 20).status().code(), absl::StatusCode::kCancelled);
}

TEST(WorkerPoolTest, TasksThatWaitDoNotKeepOthersFromStarting) {
  std::promise<void> last_has_run;
  const std::shared_future<void> released = last_has_run.get_future();
  std::atomic<int> finished = 0;
  {
    WorkerPool pool(/*width=*/2);
    for (int i = 0; i < 20; ++i) pool.Post([&, released] { released.wait(), ++finished; });
    pool.Post([&] { last_has_run.set_value(); });
    released.wait();
    for (int i = 0; i < 1000; ++i) pool.Post([&] { ++finished; });
  }
  EXPECT_EQ(finished, 1020);
}

}  // namespace
}  // namespace calibrant
