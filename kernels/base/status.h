// Building and passing on absl::Status.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Returns the status of `expr` from the enclosing function unless it is OK.
#define RETURN_IF_ERROR(expr)                                             \
  do {                                                                    \
    if (absl::Status status_to_return = (expr); !status_to_return.ok()) { \
      return status_to_return;                                            \
    }                                                                     \
  } while (false)

// Moves the value of the StatusOr `expr` into `lhs`, or returns its status.
#define ASSIGN_OR_RETURN(lhs, expr) \
  CALIBRANT_ASSIGN_OR_RETURN(CALIBRANT_JOIN(status_or_, __LINE__), lhs, expr)

// NOLINTBEGIN(bugprone-macro-parentheses): `lhs` may be a declaration.
#define CALIBRANT_ASSIGN_OR_RETURN(result, lhs, expr) \
  auto result = (expr);                               \
  if (!result.ok()) return result.status();           \
  lhs = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define CALIBRANT_JOIN(a, b) CALIBRANT_JOIN_EXPANDED(a, b)
#define CALIBRANT_JOIN_EXPANDED(a, b) a##b

namespace calibrant {

// Makes errors of one code from a format: `NotFound("no tensor {}", name)`.
template <absl::StatusCode kCode>
struct ErrorMaker {
  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {kCode, fmt::format(format, std::forward<Args>(args)...)};
  }
};

// NOLINTBEGIN(readability-identifier-naming): these are called like functions.
inline constexpr ErrorMaker<absl::StatusCode::kAborted> Aborted;
inline constexpr ErrorMaker<absl::StatusCode::kAlreadyExists> Conflict;
inline constexpr ErrorMaker<absl::StatusCode::kDataLoss> DataLoss;
inline constexpr ErrorMaker<absl::StatusCode::kInternal> Internal;
inline constexpr ErrorMaker<absl::StatusCode::kInvalidArgument> InvalidArgument;
inline constexpr ErrorMaker<absl::StatusCode::kFailedPrecondition> NoData;
inline constexpr ErrorMaker<absl::StatusCode::kNotFound> NotFound;
inline constexpr ErrorMaker<absl::StatusCode::kPermissionDenied> PermissionDenied;
inline constexpr ErrorMaker<absl::StatusCode::kResourceExhausted> ResourceExhausted;
inline constexpr ErrorMaker<absl::StatusCode::kUnauthenticated> Unauthenticated;
inline constexpr ErrorMaker<absl::StatusCode::kUnavailable> Unavailable;
inline constexpr ErrorMaker<absl::StatusCode::kUnimplemented> Unimplemented;
// NOLINTEND(readability-identifier-naming)

// Distributions build Abseil with a string_view of its own.
inline std::string_view MessageOf(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// Puts "`context`: " before an error's message, and keeps its payloads. OK stays OK.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), fmt::format("{}: {}", context, MessageOf(status)));
  status.ForEachPayload([&](auto type, const auto& value) { annotated.SetPayload(type, value); });
  return annotated;
}

template <typename T>
absl::StatusOr<T> Annotate(absl::StatusOr<T> result, std::string_view context) {
  if (result.ok()) return result;
  return Annotate(result.status(), context);
}

}  // namespace calibrant
