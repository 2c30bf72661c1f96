// Assertions on absl::Status, which this Abseil does not ship.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "kernels/base/status.h"

#define EXPECT_OK(expr) EXPECT_EQ(::calibrant::StatusOf(expr), absl::OkStatus())
#define ASSERT_OK(expr) ASSERT_EQ(::calibrant::StatusOf(expr), absl::OkStatus())

namespace calibrant {

using enum absl::StatusCode;

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The value of `result`. An error fails the test, and ends it.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Whether `result` is an error of `code` whose message holds `text`.
template <typename Result>
testing::AssertionResult FailsWith(const Result& result, absl::StatusCode code,
                                   std::string_view text) {
  const absl::Status status = StatusOf(result);
  if (status.code() == code && MessageOf(status).find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted " << code << " with '" << text << "', got " << status;
}

}  // namespace calibrant
