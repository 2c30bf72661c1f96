// How a summary becomes a range, and the range that results.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/base/enum_names.h"

namespace calibrant {

// The numbers of these three are those of the wire.
enum class Method {
  kDefault,     // kSigma for integers, and kMinMax for FP8.
  kSigma,       // The mean, plus and minus k standard deviations.
  kMinMax,      // The window's extremes.
  kPercentile,  // The range that holds so many percent of the values.
  kMse,         // The grid with the least squared error.
  kEntropy,     // The threshold with the least Kullback-Leibler divergence.
  kSmoothL1,    // The grid with the least smooth L1 loss.
  kFixed,       // As given.
};
enum class Format { kInt = 1, kFp8E4M3, kFp8E5M2 };
enum class Convention { kTensorFlow = 1, kPyTorch, kOnnx };

template <>
struct EnumNames<Method> {
  static constexpr std::pair<Method, std::string_view> kAll[] = {
      {Method::kSigma, "sigma"}, {Method::kMinMax, "minmax"},   {Method::kPercentile, "percentile"},
      {Method::kMse, "mse"},     {Method::kEntropy, "entropy"}, {Method::kSmoothL1, "smooth_l1"},
      {Method::kFixed, "fixed"}};
};

template <>
struct EnumNames<Format> {
  static constexpr std::pair<Format, std::string_view> kAll[] = {
      {Format::kInt, "int"}, {Format::kFp8E4M3, "fp8_e4m3"}, {Format::kFp8E5M2, "fp8_e5m2"}};
};

template <>
struct EnumNames<Convention> {
  static constexpr std::pair<Convention, std::string_view> kAll[] = {
      {Convention::kTensorFlow, "tensorflow"},
      {Convention::kPyTorch, "pytorch"},
      {Convention::kOnnx, "onnx"}};
};

struct Recipe {
  Method method = Method::kDefault;
  double k = 3;               // For kSigma.
  double percentile = 99.99;  // For kPercentile.
  std::vector<float> min;     // For kFixed: one value, or one for each channel.
  std::vector<float> max;
  Format format = Format::kInt;
  int bits = 8;               // For kInt: 2 to 16.
  bool narrow_range = false;  // Leave the lowest level unused.
  bool symmetric = false;
  Convention convention = Convention::kTensorFlow;  // For kInt: whose arithmetic to match.
  bool per_channel = false;
  std::optional<int> decimals;  // Round the range's ends to 0 to 15 decimals.

  // Never kDefault.
  Method ChosenMethod() const;

  bool IsPerChannel() const { return per_channel || min.size() > 1; }
  bool IsSymmetric() const { return symmetric || format != Format::kInt; }
  bool NeedsHistogram() const {
    return method >= Method::kPercentile && method <= Method::kSmoothL1;
  }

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
