#include "client/cpp/retries.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

using Milliseconds = std::chrono::milliseconds;

constexpr Milliseconds kFirstPause(50);
constexpr Milliseconds kLongestPause(500);
constexpr Milliseconds kTryOthersTime(1000);
constexpr Milliseconds kNoticeTime(1000);

// gRPC connects within this time to a server that has come back.
constexpr Milliseconds kLastTryTime(2000);

bool IsPastMaxStreams(const absl::Status& status) {
  return absl::IsResourceExhausted(status) &&
         MessageOf(status).find("--max-streams") != std::string_view::npos;
}

// In milliseconds, so that it can be compared with any patience without overflow.
Milliseconds TimeBetween(OutageTimer::Clock::time_point from, OutageTimer::Clock::time_point to) {
  return std::chrono::floor<Milliseconds>(to - from);
}

}  // namespace

Remedy RemedyFor(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kDeadlineExceeded: return Remedy::kWaitOut;
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kUnknown:
    case absl::StatusCode::kUnimplemented: return Remedy::kTryOthers;
    default: return IsPastMaxStreams(status) ? Remedy::kTryOthers : Remedy::kNone;
  }
}

bool ProvesNoEffect(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsUnimplemented(status) || IsPastMaxStreams(status);
}

OutageTimer::OutageTimer(std::vector<std::string> addresses) : addresses_(std::move(addresses)) {}

Milliseconds OutageTimer::Note(const Failure& failure) {
  if (!outage_) outage_ = Outage{failure.time, std::vector<History>(addresses_.size())};
  outage_->last_failure = failure.time;
  History& history = outage_->by_address[failure.address];
  history.last = failure;
  // A broken connection can look like INTERNAL or UNKNOWN, and is waited out all the same.
  if (failure.is_answer && RemedyFor(failure.cause) == Remedy::kTryOthers) {
    history.faulty_since = history.faulty_since.value_or(failure.time);
  } else {
    history.faulty_since.reset();
  }
  // Without a connection a try costs no server anything, and gRPC has a backoff of its own.
  if (!failure.is_answer) return kFirstPause;
  const Milliseconds pause = kFirstPause * (1 << history.answer_count);
  if (pause < kLongestPause) ++history.answer_count;
  return std::min(pause, kLongestPause);
}

void OutageTimer::End() { outage_.reset(); }

absl::Status OutageTimer::Check(const Wait& wait) const {
  if (!outage_ || outage_->last_failure < wait.start) return absl::OkStatus();
  const std::vector<History>& all = outage_->by_address;
  const bool is_overdue = TimeLeft(*outage_, wait) <= Milliseconds(0);
  const auto is_faulty = [](const History& history) { return history.faulty_since.has_value(); };
  const auto was_tried = [&](const History& history) { return history.last.time >= wait.start; };
  const History& newest =
      *std::ranges::max_element(all, {}, [](const History& history) { return history.last.time; });
  if (is_faulty(newest) && !std::ranges::all_of(all, was_tried)) return absl::OkStatus();
  if (!std::ranges::all_of(all, is_faulty)) return is_overdue ? Cause() : absl::OkStatus();

  const History& first = *std::ranges::min_element(all, {}, &History::faulty_since);
  const Clock::time_point since = std::max(wait.start, first.faulty_since.value_or(wait.start));
  if (!is_overdue && TimeBetween(since, outage_->last_failure) < kTryOthersTime)
    return absl::OkStatus();
  return first.last.cause;
}

std::optional<std::string> OutageTimer::TakeNotice(const Wait& wait) {
  if (!outage_ || TimeBetween(wait.start, outage_->last_failure) < kNoticeTime) return std::nullopt;
  const Milliseconds left = TimeLeft(*outage_, wait);
  if (left < kNoticeTime || std::exchange(outage_->has_given_notice, true)) return std::nullopt;
  return fmt::format("waiting up to {:.0f} s more for the server: {}",
                     std::chrono::duration<double>(left).count(), MessageOf(Cause()));
}

absl::Status OutageTimer::Cause() const {
  if (!outage_) return absl::OkStatus();
  const auto worth = [](const History& history) {
    return std::pair(history.last.is_answer, history.last.time);
  };
  const Failure& failure = std::ranges::max_element(outage_->by_address, {}, worth)->last;
  if (failure.is_answer) {
    return Unavailable("the server at {} fails: {}", addresses_[failure.address],
                       MessageOf(failure.cause));
  }
  return Unavailable("no server answers at {}: {}", fmt::join(addresses_, ","),
                     MessageOf(failure.cause));
}

Milliseconds OutageTimer::TimeLeft(const Outage& outage, const Wait& wait) {
  const Milliseconds waited = TimeBetween(std::max(wait.start, outage.since), outage.last_failure);
  if (!wait.is_closing) return wait.patience - waited;
  return std::max(wait.patience - TimeBetween(outage.since, outage.last_failure),
                  std::min(wait.patience, kLastTryTime) - waited);
}

}  // namespace calibrant
