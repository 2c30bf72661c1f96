#include "kernels/cuda/device_accumulator.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <set>

#include "tests/kernels/backend_suite.h"
#include "tests/support/gpu.h"
#include "tests/support/summaries.h"

namespace calibrant::cuda {
namespace {

class CudaAccumulatorTest : public testing::Test, protected RandomValues {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    program_.emplace();
  }

  std::unique_ptr<DeviceAccumulator> Create(int64_t channels = 1,
                                            HistogramMode mode = HistogramMode::kTensor) {
    return Must(DeviceAccumulator::Create(program_->gpu(), channels, mode));
  }

  // A view of `shape` into a larger tensor: with its axes in any order, and now and then with one
  // that is cut short, steps over values, runs backwards or repeats.
  std::pair<TensorView, TensorView> RandomViews(
      const Shape& shape, DType dtype, bool is_dense,
      const std::function<std::vector<float>(int64_t)>& make) {
    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (!is_dense && Uniform(0, 1) == 0) std::ranges::shuffle(order, random_);
    std::vector<int64_t> strides(shape.size());
    int64_t first = is_dense ? 0 : Uniform(0, 2) * Uniform(0, 4);
    int64_t size = 1;
    for (const int axis : order) {
      const int64_t oddity = is_dense ? -1 : Uniform(0, 11);
      strides[axis] = oddity == 0 ? 2 * size : oddity == 1 ? -size : oddity == 2 ? 0 : size;
      if (oddity == 1) first += (shape[axis] - 1) * size;
      size *= shape[axis] * (oddity == 0 ? 2 : 1) + (oddity == 3 ? 4 : oddity == 4 ? 1 : 0);
    }
    const Tensor& storage = tensors_.emplace_back(Converted(make(size + 8), dtype));
    const auto view = [&](const void* data) {
      return TensorView{dtype, static_cast<const std::byte*>(data) + first * SizeOf(dtype), shape,
                        strides};
    };
    return {view(storage.data.data()), view(program_->Upload(storage).view.data)};
  }

  std::optional<GpuProgram> program_;
  std::deque<Tensor> tensors_;
};

Tensor Dense(const TensorView& view) {
  Tensor dense = Tensor::Zeros(view.dtype, view.shape);
  view.CopyTo(0, ElementCount(view.shape), dense.data.data());
  return dense;
}

TEST_F(CudaAccumulatorTest, SummarizesAnyStridesAxisMasksAndValidRange) {
  std::set<std::string> kernels;
  for (int round = 0; round < 240; ++round) {
    SCOPED_TRACE(round);
    const Shape shape = {Uniform(1, 5), Uniform(1, 9) * (round % 5 == 0 ? 12 : 1),
                         round % 2 == 0 ? 4 * Uniform(1, 90) : Uniform(1, 700)};
    const DType dtype = kFloatTypes[round / 2 % 4];
    const auto [values, on_gpu] = RandomViews(shape, dtype, Uniform(0, 1) == 0, [&](int64_t n) {
      return Uniform(0, 2) == 0 ? Awkward(n) : Normal(n, Uniform(0, 1) * 100);
    });
    Box box = {on_gpu, std::array<std::optional<int>, 6>{{{}, {}, 0, 1, 2, 2}}[Uniform(0, 5)]};
    if (Uniform(0, 3) == 0) box.valid_range = {-1.5, 101};
    std::vector<uint8_t> keep(ElementCount(shape), 1);
    for (int64_t masks = std::max<int64_t>(Uniform(-2, 2), 0); masks > 0; --masks) {
      const Shape covered = {shape[0], shape[1], Uniform(0, 3) == 0 ? shape[2] : 1};
      auto [mask, mask_on_gpu] =
          RandomViews(covered, kFloatTypes[Uniform(0, 3)], Uniform(0, 2) > 0, [&](int64_t n) {
            std::vector<float> flags(n);
            for (float& flag : flags)
              flag = std::array{0.0F, -0.0F, 1.0F, -2.0F, 1.0F, 1.0F}[Uniform(0, 5)];
            return flags;
          });
      for (TensorView* view : {&mask, &mask_on_gpu}) {
        if (covered[2] == 1) view->strides[2] = 0;
        view->shape = shape;
      }
      box.masks.push_back(mask_on_gpu);
      const std::vector<float> flags = Widened(Dense(mask));
      for (size_t i = 0; i < keep.size(); ++i) keep[i] = keep[i] != 0 && flags[i] != 0 ? 1 : 0;
    }

    const ChannelLayout layout = box.axis ? Must(LayoutAlong(*box.axis, shape)) : ChannelLayout{};
    const auto mode = layout.channels < 20 && Uniform(0, 3) == 0 ? HistogramMode::kChannel
                      : Uniform(0, 7) == 0                       ? HistogramMode::kNone
                                                                 : HistogramMode::kTensor;
    const auto accumulator = Create(layout.channels, mode);
    ASSERT_OK(accumulator->Add(box, program_->stream()));
    const Tensor dense = Dense(values);
    ExpectAgreement(
        Must(accumulator->Drain()),
        TwoPassSummary(Widened(dense), SliceOf(dense, layout), mode, box.valid_range, keep));
    kernels.insert(PlanSummary(box, mode == HistogramMode::kChannel && layout.channels > 1).kernel);
  }
  EXPECT_EQ(kernels.size(), 14) << "some summary kernel was never chosen";
}

TEST_F(CudaAccumulatorTest, SummarizesTensorsThatTakeManyBlocks) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const std::optional<int> axis : {std::optional<int>(), {0}, {2}}) {
      SCOPED_TRACE(fmt::format("{} on axis {}", NameOf(dtype), axis.value_or(-1)));
      std::vector<float> values = Normal(3 * 701 * 64);
      // Half of a ReLU's output, an attention mask's constant, and a stray value of every kind.
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = i % 5000 > 4000 ? -6e4F : std::max(values[i], 0.0F);
      std::ranges::copy(std::array{kNan, kInf, 1e-30F, -0.0F}, values.begin() + 77'777);
      Tensor tensor = Converted(values, dtype);
      tensor.shape = {3, 701, 64};
      const ChannelLayout layout = axis ? Must(LayoutAlong(*axis, tensor.shape)) : ChannelLayout{};
      const auto accumulator = Create(layout.channels);
      ASSERT_OK(accumulator->Add({program_->Upload(tensor).view, axis}, program_->stream()));
      ExpectAgreement(
          Must(accumulator->Drain()),
          TwoPassSummary(Widened(tensor), SliceOf(tensor, layout), HistogramMode::kTensor));
    }
  }
}

TEST_F(CudaAccumulatorTest, GivesTheSameBitsEveryTime) {
  const Box box = {program_->Upload(Normal(200'000, 3), {2000, 100}).view, 1};
  const auto accumulator = Create(100);
  ASSERT_OK(accumulator->Add(box, program_->stream()));
  const Summary first = Must(accumulator->Drain());
  ASSERT_OK(accumulator->Add(box, program_->stream()));
  EXPECT_TRUE(Must(accumulator->Drain()) == first);
  EXPECT_FALSE(Must(accumulator->Drain()).HasValues());
}

TEST_F(CudaAccumulatorTest, OrdersWorkOnDifferentStreams) {
  GpuProgram other;
  const auto accumulator = Create();
  const CudaTensor first = program_->Upload<float>({1, 2});
  ASSERT_OK(accumulator->Add({first.view}, first.stream));
  program_->Overwrite(first.view);
  const CudaTensor second = other.Upload<int32_t>({3});
  ASSERT_OK(accumulator->Add({second.view}, second.stream));
  EXPECT_TRUE(Must(accumulator->Drain()) == SummaryOf({1, 2, 3}));
}

TEST_F(CudaAccumulatorTest, ADrainThatWasStartedEarlyMissesNothing) {
  const CudaTensor x = program_->Upload<float>({1, 3});
  const auto accumulator = Create();
  ASSERT_OK(accumulator->Add({x.view}, x.stream));
  accumulator->StartDrain();
  ASSERT_OK(accumulator->Add({x.view}, x.stream));
  EXPECT_TRUE(Must(accumulator->Drain()) == SummaryOf({1, 3, 1, 3}));

  const auto replay = program_->Capture([&] { EXPECT_OK(accumulator->Add({x.view}, x.stream)); });
  accumulator->StartDrain();
  replay();
  EXPECT_TRUE(Must(accumulator->Drain()) == SummaryOf({1, 3}));
}

TEST_F(CudaAccumulatorTest, MemoryThatWasNeverDrainedStartsCleanInTheNextAccumulator) {
  const CudaTensor x = program_->Upload<float>({1, 2});
  ASSERT_OK(Create(/*channels=*/2)->Add({x.view, 0}, x.stream));
  for (int i = 0; i < 2; ++i) {  // First while that work may be queued still, and then after it.
    const auto accumulator = Create(/*channels=*/2);
    const auto another = Create(/*channels=*/2);
    for (DeviceAccumulator* each : {accumulator.get(), another.get()}) {
      ASSERT_OK(each->Add({x.view, 0}, x.stream));
      EXPECT_TRUE(Must(each->Drain()) == SummaryOf({1, 2}, {2, 1}));
    }
  }
}

TEST_F(CudaAccumulatorTest, EachReplayOfAGraphCounts) {
  const CudaTensor x = program_->Upload<float>({1, 3});
  auto accumulator = Create();
  ASSERT_OK(accumulator->Add({x.view}, x.stream));
  const auto replay = program_->Capture([&] { EXPECT_OK(accumulator->Add({x.view}, x.stream)); });
  EXPECT_EQ(Must(accumulator->Drain()).Total().count, 2);
  replay();
  replay();
  EXPECT_TRUE(Must(accumulator->Drain()) == SummaryOf({1, 3, 1, 3}));

  // A graph that outlives its accumulator must not write into another's memory.
  accumulator.reset();
  accumulator = Create();
  ASSERT_OK(accumulator->Add({x.view}, x.stream));
  replay();
  ASSERT_OK(program_->context().Call(&Driver::cuCtxSynchronize));
  EXPECT_EQ(Must(accumulator->Drain()).Total().count, 2);
}

TEST_F(CudaAccumulatorTest, ADrainLeavesACaptureOnAnotherStreamAlone) {
  const CudaTensor x = program_->Upload<float>({1, 3});
  const auto accumulator = Create();
  ASSERT_OK(accumulator->Add({x.view}, x.stream));
  GpuProgram other;
  other.Capture([&] { EXPECT_EQ(Must(accumulator->Drain()).Total().count, 2); });
}

TEST_F(CudaAccumulatorTest, AddingIsOneLaunchAndNothingElse) {
  SKIP_ON_REAL_GPU();
  const CudaTensor x = program_->Upload(Normal(5000), {50, 100});
  const auto accumulator = Create(100);
  ASSERT_OK(accumulator->Add({x.view, 1}, x.stream));
  const auto calls = [] {
    std::map<std::string, int64_t> counts;
#define COUNT(symbol, ...) counts[#symbol] = STAND_IN(StandInCalls)(#symbol);
    CALIBRANT_DRIVER_FUNCTIONS(COUNT)
    return counts;
  };
  auto before = calls();
  ASSERT_OK(accumulator->Add({x.view, 1}, x.stream));
  for (const auto& [symbol, count] : calls()) {
    const bool is_heavy = symbol.starts_with("cuMem") || symbol.ends_with("Synchronize");
    if (is_heavy || symbol == "cuLaunchKernel")
      EXPECT_EQ(count - before[symbol], is_heavy ? 0 : 1) << symbol;
  }
}

TEST_F(CudaAccumulatorTest, RefusesMoreMemoryThanTheLimit) {
  EXPECT_TRUE(
      FailsWith(DeviceAccumulator::Create(program_->gpu(), 1 << 15, HistogramMode::kChannel),
                kResourceExhausted, "CALIBRANT_GPU_MEMORY_BYTES"));
}

// Every position is one value, so the tensor needs no memory. It takes a real GPU's speed.
TEST_F(CudaAccumulatorTest, CountsPast32Bits) {
  if (STAND_IN(StandInFail) != nullptr) GTEST_SKIP() << "needs a real GPU to take seconds";
  CudaTensor x = program_->Upload(std::vector<float>(1 << 20, 2));
  x.view = {DType::kFloat32, x.view.data, {5000, 1 << 20}, {0, 1}};
  const auto accumulator = Create();
  ASSERT_OK(accumulator->Add({x.view}, x.stream));
  EXPECT_THAT(BinsOf(Must(accumulator->Drain()).histograms[0]),
              testing::ElementsAre(testing::Pair(2, int64_t{5000} << 20)));
}

TEST(DivisorTest, DividesAsTheProcessorDoes) {
  std::mt19937 random(1);
  for (int i = 0; i < 200'000; ++i) {
    const uint32_t d = std::max<uint32_t>(random() >> (2 + i % 30), 1);
    const uint32_t any = random() >> 1;
    for (const uint32_t n : {any, any / d * d, any / d * d - (any >= d ? 1 : 0), 0x7FFFFFFFU})
      ASSERT_EQ(Divisor(d).Quotient(n), n / d) << n << " / " << d;
  }
}

TEST(BoxTest, ACutMovesTheValuesTheMasksAndTheFirstChannel) {
  const float values[2][6] = {};
  const uint8_t mask[6] = {};
  const Box box = {
      TensorView::Of(&values[0][0], {2, 6}), 1, 10, {TensorView::Of(mask, {2, 6}, {0, 1})}};
  const Box part = box.Cut(0, 1, 2).Cut(1, 4, 6);
  EXPECT_EQ(part.values.data, &values[1][4]);
  EXPECT_EQ(part.values.shape, (Shape{1, 2}));
  EXPECT_EQ(part.masks[0].data, &mask[4]);
  EXPECT_EQ(part.first_channel, 14);
}

}  // namespace
}  // namespace calibrant::cuda
