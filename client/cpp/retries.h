// Which failures are tried again, how soon, and for how long. It is the table in docs/grpc.md, for
// streams and for all other calls.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace calibrant {

enum class Remedy {
  kNone,       // The status is the result.
  kWaitOut,    // Go round the addresses until the caller's patience ends.
  kTryOthers,  // The fault may be one address's alone. If all have one, try for a second.
};

Remedy RemedyFor(const absl::Status& status);

// Whether a call that failed so was not carried out, so that any call may be made again.
bool ProvesNoEffect(const absl::Status& status);

// An outage lasts from a failure until the next progress. This times it by its failures alone,
// since a call that works may take as long as it needs. Not thread-safe.
class OutageTimer {
 public:
  using Clock = std::chrono::steady_clock;

  struct Failure {
    size_t address = 0;  // An index.
    absl::Status cause;
    bool is_answer = false;  // A server gave the cause. Otherwise there was no connection.
    Clock::time_point time = Clock::time_point::min();
  };

  // One caller's wait. Failures before its start do not count against its patience.
  struct Wait {
    Clock::time_point start;
    std::chrono::milliseconds patience;
    // Closing counts the earlier failures too, and then makes a brief last try. So a program that
    // ends waits once, however many of its calls meet the outage.
    bool is_closing = false;
  };

  explicit OutageTimer(std::vector<std::string> addresses);

  // Begins or continues the outage. Returns how long to pause before the next try.
  std::chrono::milliseconds Note(const Failure& failure);

  void End();

  bool is_active() const { return outage_.has_value(); }

  // OK while the caller should wait on, and then the error to return.
  absl::Status Check(const Wait& wait) const;

  // What to tell the user, once in each outage, when a caller has waited a second.
  std::optional<std::string> TakeNotice(const Wait& wait);

  // Unavailable, with a server's own words if one answers. OK while there is no outage.
  absl::Status Cause() const;

 private:
  struct History {
    Failure last;
    int answer_count = 0;
    // Set while all its failures since then have been answers with the remedy kTryOthers.
    std::optional<Clock::time_point> faulty_since;
  };

  struct Outage {
    Clock::time_point since;
    std::vector<History> by_address;
    Clock::time_point last_failure;
    bool has_given_notice = false;
  };

  // As of the last failure. It is negative once the wait is overdue.
  static std::chrono::milliseconds TimeLeft(const Outage& outage, const Wait& wait);

  std::vector<std::string> addresses_;
  std::optional<Outage> outage_;
};

}  // namespace calibrant
