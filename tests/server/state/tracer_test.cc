#include "server/state/tracer.h"

#include <numeric>

#include "common/protos.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using std::chrono::seconds;

const Time kStart = std::chrono::system_clock::from_time_t(1'700'000'000);

Moments Of(float value, int64_t nan_count = 0) {
  return {{.count = 1, .nan_count = nan_count}, value, value, value, 0};
}

Arrival From(const std::string& host, int second) {
  return {std::make_shared<Labels>(Labels{{"host", host}}), kStart + seconds(second)};
}

TEST(TracerTest, RemembersWhoCameFirstWithEachExtremeAndWithNan) {
  Tracer tracer({.first_seen = kStart});
  tracer.Add(From("a", 0), 1, Of(5));
  tracer.Add(From("b", 1), 2, Of(-3, 2));
  tracer.Add(From("c", 2), 2, Of(5, 1));
  const Trace trace = tracer.Read();
  EXPECT_EQ(std::tie(trace.min, trace.max), std::tuple(-3, 5));
  EXPECT_EQ(ToString(trace.max_origin.value().labels), "host=a");
  EXPECT_EQ(ToString(trace.min_origin.value().labels), "host=b");
  EXPECT_EQ(ToString(trace.non_finite_origin.value().labels), "host=b");
  EXPECT_EQ(trace.non_finite_origin->step, 2);
  ASSERT_EQ(trace.history.size(), 2);
  const HistoryPoint& point = trace.history[1];
  EXPECT_EQ(std::tie(point.count, point.non_finite_count, point.mean, point.std),
            std::tuple(2, 3, 1, 4));
}

TEST(TracerTest, HistoryThinsWithAgeAndLosesNoValueThroughTheStore) {
  constexpr int kSteps = 3000;
  Tracer tracer({.first_seen = kStart});
  for (int step = 0; step < kSteps; ++step) {
    tracer.Add(From("a", 20 * step), step, Of(static_cast<float>(step)));
    if (step % 100 == 99) tracer = Tracer(FromProto(ToProto(tracer.Read())));
  }
  const std::vector<HistoryPoint> history = tracer.Read().history;
  ASSERT_EQ(history.size(), 256);
  int64_t next = 0;
  for (const HistoryPoint& point : history) {
    ASSERT_EQ(point.min, next);
    next += point.count;
    ASSERT_EQ(point.step, next - 1);
    ASSERT_NEAR(point.mean, (point.min + point.max) / 2, 0.01);
  }
  EXPECT_EQ(next, kSteps);
  EXPECT_EQ(history[250].count, 1);
  EXPECT_GT(history[5].count, 20);
}

TEST(TracerTest, QuickStepsShareAPointOnceThereAreSome) {
  Tracer tracer({.first_seen = kStart});
  for (int step = 0; step < 1000; ++step) tracer.Add(From("a", step / 100), step, Of(1));
  EXPECT_EQ(tracer.Read().history.size(), 33);
}

}  // namespace
}  // namespace calibrant
