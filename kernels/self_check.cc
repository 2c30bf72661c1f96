#include "kernels/self_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include "kernels/base/default_arithmetic.h"
#include "kernels/base/status.h"
#include "kernels/blocks/plan.h"
#include "kernels/cpu/reference_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/ranges/conventions.h"
#include "kernels/tensor/tensor.h"

namespace calibrant {
namespace {

// Runs of 300 values along axis 1, and of one along axis 2. It has a whole tile to quantize.
const Shape& TestShape() {
  static const Shape shape = {8, 7, 300};
  return shape;
}

// Normal values and zeros. The awkward ones among them are rare, so the fast loops run too.
Tensor MakeValues(DType dtype, unsigned seed) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float awkward[] = {std::nanf(""), kInfinity, -kInfinity, -0.0F, 1e-40F, 3e-20F, 6e4F};
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Tensor tensor = Tensor::Zeros(dtype, TestShape());
  VisitFloatType(dtype, [&]<typename T>(T) {
    for (int64_t i = 0; i < ElementCount(tensor.shape); ++i) {
      const float x = i % 1009 == 0 ? awkward[i / 1009 % std::size(awkward)] : normal(random);
      tensor.elements<T>()[i] = Narrow<T>(i % 5 == 1 ? 0 : x);
    }
  });
  return tensor;
}

bool Close(double a, double b, double tolerance) {
  return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
}

bool Agree(const Moments& a, const Moments& b) {
  if (static_cast<const Counts&>(a) != b || a.min != b.min || a.max != b.max) return false;
  const auto sigma = [](const Moments& m) {
    return std::sqrt(m.m2 / static_cast<double>(std::max<int64_t>(m.count, 1)));
  };
  const double tolerance = 1e-6 * sigma(b) + 1e-12 * std::abs(b.mean);
  return Close(a.mean, b.mean, tolerance) && Close(sigma(a), sigma(b), tolerance);
}

bool SameValues(const Tensor& a, const Tensor& b) {
  const auto widened = [](const Tensor& tensor) {
    std::vector<float> values(ElementCount(tensor.shape));
    WidenTo(tensor.dtype, tensor.data.data(), std::ssize(values), values.data());
    return values;
  };
  return std::ranges::equal(widened(a), widened(b), [](float x, float y) {
    return BitCast<uint32_t>(x) == BitCast<uint32_t>(y) || (IsNan(x) && IsNan(y));
  });
}

struct Results {
  Summary summary;
  Tensor quantized;
  Tensor gradient;
  std::vector<RangeGradient> ranges;
};

enum Filtering { kAll, kValidRange, kLengths };  // Each also has the one before it.

struct Case {
  DType dtype;
  ChannelLayout layout;
  HistogramMode histogram;
  Filtering filtering;
  Recipe recipe;
};

absl::StatusOr<Results> Run(Backend& backend, const Case& test) {
  const Tensor values = MakeValues(test.dtype, 1);
  const Tensor upstream = MakeValues(test.dtype, 2);
  const Slice slice = {test.dtype, values.data.data(), ElementCount(values.shape), 0, test.layout};
  ASSIGN_OR_RETURN(const Selection selection,
                   Selection::Create(values.shape, {.lengths = {7, 1, 0, 5, 7, 7, 2, 6}}));
  std::vector<Grid> grids;
  grids.reserve(test.layout.channels);
  for (int64_t i = 0; i < test.layout.channels; ++i) {
    grids.push_back(QuantizerOf(test.recipe, {-1.3F, 1 + static_cast<float>(i) / 100}).grid);
  }

  Results results = {Summary::Empty(test.layout.channels, test.histogram), values, values,
                     std::vector<RangeGradient>(grids.size())};
  const Filter filter = {test.filtering == kLengths ? &selection : nullptr,
                         test.filtering == kAll ? ValidRange{} : ValidRange{-2.5F, 1e3F}};
  RETURN_IF_ERROR(backend.Summarize(slice, filter, results.summary));
  RETURN_IF_ERROR(backend.FakeQuantize(slice, grids, results.quantized.data.data()));
  // Offset, so that the awkward upstream values meet ordinary inputs too.
  RETURN_IF_ERROR(backend.Gradient(slice.Sub(1, slice.count), upstream.data.data(), grids,
                                   results.gradient.data.data(), results.ranges));
  return results;
}

absl::Status Compare(const Results& got, const Results& want) {
  const auto close = [](RangeGradient a, RangeGradient b) {
    return Close(a.min, b.min, 1e-6) && Close(a.max, b.max, 1e-6);
  };
  if (!std::ranges::equal(got.summary.channels, want.summary.channels, Agree)) {
    return Internal("the moments differ from the CPU's");
  }
  if (got.summary.histograms != want.summary.histograms) {
    return Internal("the histogram differs from the CPU's");
  }
  if (!SameValues(got.quantized, want.quantized)) {
    return Internal("the quantized values differ from the CPU's");
  }
  if (!SameValues(got.gradient, want.gradient) ||
      !std::ranges::equal(got.ranges, want.ranges, close)) {
    return Internal("the gradients differ from the CPU's");
  }
  return absl::OkStatus();
}

// Of the first 4,096 values, in rows of 128.
absl::StatusOr<Tensor> InBlocks(Backend& backend, DType dtype, const Recipe& recipe) {
  Tensor values = MakeValues(dtype, 3);
  void* data = values.data.data();
  RETURN_IF_ERROR(BlockPlan(recipe, dtype, {32, 128}, 5)
                      .ForEachJob({data, data}, ElementCount(values.shape),
                                  [&](const BlockJob& job, int64_t /*first*/) {
                                    return backend.QuantizeBlocks(job);
                                  }));
  return values;
}

absl::Status CheckBlocks(Backend& backend, Backend& reference) {
  const std::pair<DType, Recipe> cases[] = {
      {DType::kFloat32, {.format = Format::kMxFp8E4M3}},
      {DType::kBFloat16, {.format = Format::kNvfp4}},
      {DType::kBFloat16, {.bits = 4, .group_size = 128}},
      {DType::kFloat16, {.format = Format::kFp8E4M3, .per_token = true}},
      {DType::kFloat32, {.format = Format::kFp8E4M3, .block = BlockShape{3, 127}}},
  };
  for (const auto& [dtype, recipe] : cases) {
    const auto context = fmt::format("{} as {}", NameOf(dtype), recipe.ToLabel());
    ASSIGN_OR_RETURN(const Tensor want, InBlocks(reference, dtype, recipe));
    ASSIGN_OR_RETURN(const Tensor got, Annotate(InBlocks(backend, dtype, recipe), context));
    if (!SameValues(got, want)) return Internal("{}: the blocks differ from the CPU's", context);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckAgainstReference(Backend& backend) {
  using enum HistogramMode;
  const Case cases[] = {
      {DType::kFloat32, {}, kTensor, kAll},
      {DType::kFloat32, {7, 300}, kChannel, kLengths, {.convention = Convention::kPyTorch}},
      {DType::kFloat32, {300, 1}, kTensor, kValidRange, {.convention = Convention::kOnnx}},
      {DType::kFloat16, {}, kTensor, kValidRange, {.format = Format::kFp8E4M3}},
      {DType::kBFloat16, {}, kTensor, kValidRange, {.convention = Convention::kPyTorch}},
      {DType::kBFloat16, {7, 300}, kTensor, kAll},
      {DType::kBFloat16, {300, 1}, kTensor, kAll, {.format = Format::kFp8E5M2}},
      {DType::kFloat64, {}, kNone, kLengths},
  };
  const auto reference = NewReferenceBackend();
  for (const Case& test : cases) {
    const auto context = fmt::format("{} in {} channels", NameOf(test.dtype), test.layout.channels);
    ASSIGN_OR_RETURN(const Results want, Run(*reference, test));
    ASSIGN_OR_RETURN(const Results got, Annotate(Run(backend, test), context));
    RETURN_IF_ERROR(Annotate(Compare(got, want), context));
  }
  return CheckBlocks(backend, *reference);
}

absl::Status CheckGpuOnce(cuda::Gpu& gpu) {
  static auto& mu = *new std::mutex;
  static auto& verdicts = *new std::map<int, absl::Status>;
  const std::lock_guard lock(mu);
  if (const auto found = verdicts.find(gpu.ordinal()); found != verdicts.end())
    return found->second;
  const DefaultArithmetic arithmetic;
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, NewCudaBackend(gpu.ordinal()));
  const int64_t failures = gpu.memory().failure_count();
  const absl::Status status = CheckAgainstReference(*backend);
  // The back end would then have used the CPU, which is no verdict on the GPU.
  if (gpu.memory().failure_count() != failures)
    return ResourceExhausted("{} has no memory for the self-check", gpu.model());
  return verdicts[gpu.ordinal()] = Annotate(status, gpu.model() + " failed the self-check");
}

}  // namespace calibrant
