#include "tests/kernels/backend_suite.h"

#include <hwy/highway.h>

#include <cfloat>
#include <cstdlib>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

std::vector<int64_t> CompiledTargets() {
  std::vector<int64_t> targets;
  for (int64_t rest = HWY_TARGETS; rest != 0; rest &= rest - 1) targets.push_back(rest & -rest);
  return targets;
}

std::vector<std::string> BackendNames() {
  std::vector<std::string> names = {"Reference", "Threads", "EmulatedCuda", "Cuda"};
  for (const int64_t target : CompiledTargets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> NewBackend(const std::string& name) {
  if (name == "Reference") return NewReferenceBackend();
  if (name == "Threads") return NewCpuBackend({.max_threads = 3, .min_values_per_thread = 50});
  if (name == "EmulatedCuda") return NewEmulatedCudaBackend();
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

int64_t BackendTest::Uniform(int64_t low, int64_t high) {
  return std::uniform_int_distribution(low, high)(random_);
}

std::vector<float> BackendTest::Normal(int64_t count, float mean, float sigma) {
  std::vector<float> values(count);
  std::normal_distribution normal(mean, sigma);
  for (float& value : values) value = normal(random_);
  return values;
}

std::vector<float> BackendTest::Awkward(int64_t count) {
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

Slice SliceOf(const Tensor& tensor, ChannelLayout layout, int64_t first) {
  return {tensor.dtype, tensor.data.data(), ElementCount(tensor.shape), first, layout};
}

}  // namespace calibrant
