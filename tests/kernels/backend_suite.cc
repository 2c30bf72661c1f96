#include "tests/kernels/backend_suite.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

std::vector<int64_t> CompiledTargets() {
  std::vector<int64_t> targets;
  for (int64_t rest = HWY_TARGETS; rest != 0; rest &= rest - 1) targets.push_back(rest & -rest);
  return targets;
}

std::vector<std::string> BackendNames() {
  std::vector<std::string> names = {"Reference", "Threads", "Cuda"};
  for (const int64_t target : CompiledTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> NewBackend(const std::string& name) {
  if (name == "Reference") return NewReferenceBackend();
  if (name == "Threads") return NewCpuBackend({.max_threads = 3, .min_values_per_thread = 50});
  if (name == "Cuda") return NewCudaBackend(0);
  for (const int64_t target : CompiledTargets()) {
    if (name != hwy::TargetName(target) || (hwy::SupportedTargets() & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    auto backend = NewCpuBackend({.max_threads = 1});
    hwy::SetSupportedTargetsForTest(0);
    EXPECT_EQ(backend->description(), name);
    return backend;
  }
  return Unavailable("this processor lacks {}", name);
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Every, BackendTest, testing::ValuesIn(BackendNames()),
                         [](const auto& info) { return info.param; });

void BackendTest::SetUp() {
  auto backend = NewBackend(GetParam());
  if (absl::IsUnavailable(backend.status())) GTEST_SKIP() << backend.status().message();
  backend_ = Must(std::move(backend));
}

int64_t RandomValues::Uniform(int64_t low, int64_t high) {
  return std::uniform_int_distribution(low, high)(random_);
}

std::vector<float> RandomValues::Normal(int64_t count, float mean, float sigma) {
  std::vector<float> values(count);
  std::normal_distribution normal(mean, sigma);
  for (float& value : values) value = normal(random_);
  return values;
}

std::vector<float> RandomValues::Awkward(int64_t count) {
  const float odd[] = {kNan, -kNan, kInf, -kInf, -0.0F, 1e-42F, -1e-42F, 1e-20F, FLT_MAX, -FLT_MAX};
  std::vector<float> values = Normal(count);
  for (float& value : values) {
    if (Uniform(0, 1) == 0) value = 0;
    if (Uniform(0, 200) == 0) value = odd[Uniform(0, std::ssize(odd) - 1)];
  }
  return values;
}

Tensor Converted(const std::vector<float>& values, DType dtype) {
  Tensor tensor = {
      dtype, {std::ssize(values)}, std::vector<std::byte>(values.size() * SizeOf(dtype))};
  VisitFloatType(dtype, [&]<typename T>(T) {
    std::ranges::transform(values, reinterpret_cast<T*>(tensor.data.data()), Narrow<T>);
  });
  return tensor;
}

Tensor EveryPattern(DType dtype) {
  Tensor tensor = {dtype, {1 << 16}, std::vector<std::byte>(2 << 16)};
  auto* patterns = reinterpret_cast<uint16_t*>(tensor.data.data());
  std::iota(patterns, patterns + (1 << 16), 0);
  return tensor;
}

std::vector<float> Widened(const Tensor& tensor) {
  std::vector<float> values(ElementCount(tensor.shape));
  WidenTo(tensor.dtype, tensor.data.data(), std::ssize(values), values.data());
  return values;
}

testing::AssertionResult SameBits(const std::vector<float>& got, const std::vector<float>& want) {
  if (got.size() != want.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(got[i]) && std::isnan(want[i])) continue;
    if (BitCast<uint32_t>(got[i]) != BitCast<uint32_t>(want[i])) {
      return testing::AssertionFailure() << fmt::format("[{}] is {}, not {}", i, got[i], want[i]);
    }
  }
  return testing::AssertionSuccess();
}

Slice SliceOf(const Tensor& tensor, ChannelLayout layout, int64_t first) {
  return {tensor.dtype, tensor.data.data(), ElementCount(tensor.shape), first, layout};
}

Summary TwoPassSummary(const std::vector<float>& values, const Slice& slice, HistogramMode mode,
                       ValidRange valid, const std::vector<uint8_t>& keep) {
  Summary summary = Summary::Empty(slice.layout.channels, mode);
  std::vector<std::vector<long double>> counted(slice.layout.channels);
  for (int64_t i = 0; i < slice.count; ++i) {
    if (!keep.empty() && keep[i] == 0) continue;
    const int64_t channel = (slice.first + i) / slice.layout.inner % slice.layout.channels;
    Moments& moments = summary.channels[channel];
    const float x = values[i];
    if (std::isnan(x)) {
      ++moments.nan_count;
    } else if (std::isinf(x)) {
      ++moments.inf_count;
    } else if (x < valid.min || x > valid.max) {
      ++moments.excluded_count;
    } else {
      counted[channel].push_back(x);
      if (mode != HistogramMode::kNone) summary.HistogramOf(channel)->Add(BinOf(x));
    }
  }
  for (size_t channel = 0; channel < counted.size(); ++channel) {
    const auto& xs = counted[channel];
    if (xs.empty()) continue;
    long double sum = 0;
    long double m2 = 0;
    for (const long double x : xs) sum += x;
    const long double mean = sum / xs.size();
    for (const long double x : xs) m2 += (x - mean) * (x - mean);
    Moments& moments = summary.channels[channel];
    moments.count = std::ssize(xs);
    moments.min = static_cast<float>(std::ranges::min(xs));
    moments.max = static_cast<float>(std::ranges::max(xs));
    moments.mean = static_cast<double>(mean);
    moments.m2 = static_cast<double>(m2);
  }
  return summary;
}

void ExpectAgreement(const Summary& got, const Summary& want) {
  EXPECT_TRUE(got.histograms == want.histograms);
  ASSERT_EQ(got.channels.size(), want.channels.size());
  for (size_t i = 0; i < want.channels.size(); ++i) {
    const Moments& a = got.channels[i];
    const Moments& b = want.channels[i];
    const auto exact = [](const Moments& m) {
      return std::tuple(m.count, m.nan_count, m.inf_count, m.excluded_count, m.min, m.max);
    };
    ASSERT_EQ(exact(a), exact(b)) << "channel " << i;
    const auto count = static_cast<double>(std::max<int64_t>(b.count, 1));
    const double sigma = std::sqrt(b.m2 / count);
    const double bound = 1e-6 * sigma + 1e-12 * std::abs(b.mean);
    ASSERT_NEAR(a.mean, b.mean, bound) << "channel " << i;
    ASSERT_NEAR(std::sqrt(a.m2 / count), sigma, bound) << "channel " << i;
  }
}

}  // namespace calibrant
