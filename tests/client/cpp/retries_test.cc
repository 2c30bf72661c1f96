#include "client/cpp/retries.h"

#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using namespace std::chrono_literals;

// Two addresses, and a clock that the test sets.
class OutageTimerTest : public testing::Test {
 protected:
  using Duration = std::chrono::milliseconds;

  static OutageTimer::Clock::time_point At(Duration time) {
    return OutageTimer::Clock::time_point() + time;
  }

  Duration Answer(size_t address, Duration time, const absl::Status& cause) {
    return timer_.Note({address, cause, true, At(time)});
  }

  Duration Miss(size_t address, Duration time, const absl::Status& cause = Unavailable("refused")) {
    return timer_.Note({address, cause, false, At(time)});
  }

  OutageTimer timer_{std::vector<std::string>{"a:1", "b:2"}};
  const OutageTimer::Wait minute_ = {At(0s), 60s};
};

TEST(RetriesTest, EachCodeHasItsRowOfTheTable) {
  for (const auto code : {kUnavailable, kAborted, kCancelled, kDeadlineExceeded})
    EXPECT_EQ(RemedyFor({code, ""}), Remedy::kWaitOut) << code;
  for (const auto code : {kInternal, kUnknown, kUnimplemented})
    EXPECT_EQ(RemedyFor({code, ""}), Remedy::kTryOthers) << code;
  EXPECT_EQ(RemedyFor(ResourceExhausted("all that --max-streams allows")), Remedy::kTryOthers);
  for (const auto code : {kOk, kInvalidArgument, kNotFound, kAlreadyExists, kPermissionDenied,
                          kResourceExhausted, kFailedPrecondition, kDataLoss, kUnauthenticated})
    EXPECT_EQ(RemedyFor({code, ""}), Remedy::kNone) << code;
}

TEST_F(OutageTimerTest, AWaitEndsAfterItsPatienceWithoutProgress) {
  Miss(0, 1s);
  Miss(1, 60s);
  EXPECT_OK(timer_.Check(minute_));
  Miss(0, 61s);
  EXPECT_TRUE(FailsWith(timer_.Check(minute_), kUnavailable, "no server answers at a:1,b:2"));
  EXPECT_OK(timer_.Check({At(30s), 60s}));
  EXPECT_OK(timer_.Check({At(62s), 0s}));
  EXPECT_OK(timer_.Check({At(0s), Duration::max()}));
  timer_.End();
  Miss(0, 62s);
  EXPECT_OK(timer_.Check(minute_));
}

TEST_F(OutageTimerTest, AServersWordsOutweighAnotherAddressesSilence) {
  Answer(1, 0s, Unavailable("the disk is full"));
  Miss(0, 60s);
  EXPECT_EQ(timer_.Check(minute_), Unavailable("the server at b:2 fails: the disk is full"));
}

TEST_F(OutageTimerTest, OnlyAServerThatAnswersGetsLongerPauses) {
  for (const Duration pause : {50ms, 100ms, 200ms, 400ms, 500ms, 500ms}) {
    EXPECT_EQ(Answer(0, 0s, Unavailable("the disk is full")), pause);
    EXPECT_EQ(Miss(1, 0s), 50ms);
  }
  timer_.End();
  EXPECT_EQ(Answer(0, 0s, Unavailable("the disk is full")), 50ms);
}

TEST_F(OutageTimerTest, AFaultOfEveryAddressGetsASecond) {
  const absl::Status fault = Internal("no such table");
  Answer(0, 0ms, fault);
  EXPECT_OK(timer_.Check({At(0s), 0s}));  // The other address has not been tried.
  Answer(1, 999ms, fault);
  EXPECT_OK(timer_.Check(minute_));
  Answer(0, 1000ms, fault);
  EXPECT_EQ(timer_.Check(minute_), fault);
}

TEST_F(OutageTimerTest, OneFaultyAddressDoesNotShortenTheWaitForAnother) {
  for (const Duration time : {0s, 59s}) {
    Answer(0, time, Unimplemented("404"));
    Miss(1, time, absl::UnknownError("Stream removed"));
    EXPECT_OK(timer_.Check(minute_));
  }
}

TEST_F(OutageTimerTest, ClosingDoesNotStartTheTimeoutAnew) {
  const OutageTimer::Wait after_a_flush = {At(60s), 60s, true};
  const OutageTimer::Wait half_way = {At(30s), 60s, true};
  Miss(0, 0s);
  Miss(1, 59s);
  EXPECT_OK(timer_.Check(half_way));
  Miss(0, 61s);
  EXPECT_EQ(timer_.Check(half_way).code(), kUnavailable);
  EXPECT_OK(timer_.Check(after_a_flush));
  Miss(1, 62s);
  EXPECT_EQ(timer_.Check(after_a_flush).code(), kUnavailable);
}

TEST_F(OutageTimerTest, ALongWaitGivesOneNotice) {
  Miss(0, 0s);
  EXPECT_FALSE(timer_.TakeNotice(minute_).has_value());
  Miss(1, 1s);
  EXPECT_EQ(timer_.TakeNotice(minute_).value_or(""),
            "waiting up to 59 s more for the server: no server answers at a:1,b:2: refused");
  Miss(0, 2s);
  EXPECT_FALSE(timer_.TakeNotice(minute_).has_value());
}

}  // namespace
}  // namespace calibrant
