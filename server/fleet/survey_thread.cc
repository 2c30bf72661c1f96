#include "server/fleet/survey_thread.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "server/limits/periodic.h"

namespace calibrant {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

// Between surveys.
constexpr nanoseconds kLeastRest = 1s;
constexpr nanoseconds kLongestRest = 5s;

constexpr nanoseconds kWorkBetweenRests = 5ms;
constexpr int kRestWhenBusy = 19;  // Times the work.

nanoseconds ThreadTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

}  // namespace

std::jthread KeepSurveying(Surveyor& surveyor, SlowLane& lane, std::function<double()> activity) {
  return std::jthread([&surveyor, &lane,
                       activity = std::move(activity)](const std::stop_token& stop) {
    nanoseconds rested_at = ThreadTime();
    double last_activity = activity();
    const auto pause = [&] {
      const nanoseconds work = ThreadTime() - rested_at;
      if (work < kWorkBetweenRests) return !stop.stop_requested();
      // A long rest, as after one large tensor, ends early once the server has fallen idle.
      bool goes_on = Rest(stop, work);
      for (nanoseconds left = work * (kRestWhenBusy - 1); goes_on && left > 0s;
           left -= kLeastRest) {
        const double now = activity();
        if (std::exchange(last_activity, now) == now) break;
        goes_on = Rest(stop, std::min(left, kLeastRest));
      }
      rested_at = ThreadTime();
      return goes_on;
    };
    Pace pace = Pace::InBackground(lane, [&] { return stop.stop_requested(); });
    bool failing = false;
    nanoseconds work = {};
    do {
      const nanoseconds start = ThreadTime();
      const absl::Status status = surveyor.Update(std::chrono::system_clock::now(), pause, pace);
      if (!std::exchange(failing, !status.ok()) && failing && !IsPassing(status))
        spdlog::warn("the dashboard cannot survey the store: {}", MessageOf(status));
      work = ThreadTime() - start;
    } while (Rest(stop, std::clamp(work * kRestWhenBusy, kLeastRest, kLongestRest)));
  });
}

}  // namespace calibrant
