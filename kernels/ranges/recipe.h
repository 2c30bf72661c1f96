// How a summary becomes a range, and the range that results.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace calibrant {

// The numbers are those of the wire's Recipe.Method.
enum class Method {
  kSigma = 1,   // The mean, plus and minus k standard deviations.
  kMinMax = 2,  // The window's extremes.
  kFixed = 7,   // As given.
};

std::string_view NameOf(Method method);
absl::StatusOr<Method> ParseMethod(std::string_view name);

// Quantizes to integers as TensorFlow's FakeQuantWithMinMaxVars does.
struct Recipe {
  Method method = Method::kSigma;
  double k = 3;            // For kSigma.
  std::vector<float> min;  // For kFixed: one value, or one for each channel.
  std::vector<float> max;
  int bits = 8;               // 2 to 16.
  bool narrow_range = false;  // Leave the lowest level unused.
  bool symmetric = false;
  bool per_channel = false;
  std::optional<int> decimals;  // Round the range's ends to 0 to 15 decimals.

  // Whether there is a range for each channel: fixed arrays imply it.
  bool IsPerChannel() const { return per_channel || min.size() > 1; }

  absl::Status Validate() const;

  // Checks that it can serve a tensor of so many channels, or 0 if unknown.
  absl::Status CheckChannels(int64_t channel_count) const;

  // A short description, such as "sigma k=3, 8 bits, symmetric".
  std::string ToString() const;

  bool operator==(const Recipe&) const = default;
};

// Each array has one entry, or one for each channel.
struct Range {
  std::vector<float> min;
  std::vector<float> max;
  std::vector<float> scale;
  std::vector<int32_t> zero_point;
  bool per_channel = false;

  bool operator==(const Range&) const = default;
};

}  // namespace calibrant
