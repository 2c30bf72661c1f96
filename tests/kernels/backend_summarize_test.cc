#include <algorithm>
#include <cfloat>
#include <cmath>
#include <thread>

#include "kernels/ranges/conventions.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::Pair;

Summary Summarized(Backend& backend, const Slice& slice,
                   HistogramMode mode = HistogramMode::kTensor, const Filter& filter = {}) {
  Summary summary = Summary::Empty(slice.layout.channels, mode);
  EXPECT_OK(backend.Summarize(slice, filter, summary));
  return summary;
}

void ExpectRightSummary(Backend& backend, const Tensor& tensor, ChannelLayout layout = {},
                        HistogramMode mode = HistogramMode::kTensor, int64_t first = 0) {
  const Slice slice = SliceOf(tensor, layout, first);
  ExpectAgreement(Summarized(backend, slice, mode), TwoPassSummary(Widened(tensor), slice, mode));
}

TEST_P(BackendTest, SummarizesByHand) {
  const Summary summary = Summarized(*backend_, SliceOf({kNan, -1, 2, kInf, 2, -kInf, 0, 9}),
                                     HistogramMode::kTensor, {.valid_range = {-1, 8}});
  const Moments& moments = summary.channels[0];
  EXPECT_EQ(static_cast<Counts>(moments), (Counts{4, 1, 2, 1}));
  EXPECT_EQ(moments.min, -1);
  EXPECT_EQ(moments.max, 2);
  EXPECT_DOUBLE_EQ(moments.mean, 0.75);
  EXPECT_DOUBLE_EQ(moments.m2, 6.75);
  EXPECT_THAT(BinsOf(summary.histograms[0]), ElementsAre(Pair(-1, 1), Pair(0, 1), Pair(2, 2)));
}

TEST_P(BackendTest, SummarizesAnyLengthAndAlignment) {
  const std::vector<float> values = Normal(4200);
  for (const int64_t count : {0, 1, 3, 7, 8, 9, 15, 17, 31, 33, 127, 129, 1023, 1025, 2049, 4097}) {
    SCOPED_TRACE(count);
    const int64_t offset = count % 5;
    const Slice slice = SliceOf(values).Sub(offset, count);
    ExpectAgreement(
        Summarized(*backend_, slice),
        TwoPassSummary({values.begin() + offset, values.end()}, slice, HistogramMode::kTensor));
  }
}

TEST_P(BackendTest, SummarizesEveryHalfPrecisionPattern) {
  ExpectRightSummary(*backend_, EveryPattern(DType::kFloat16));
  ExpectRightSummary(*backend_, EveryPattern(DType::kBFloat16));
}

TEST_P(BackendTest, BinsValuesOnAndBesideEveryTie) {
  std::vector<float> values(1 << 16);
  for (uint32_t high = 0; high < values.size(); ++high) {
    values[high] = BitCast<float>(high << 16 | (0x7FFF + high / 2 % 3));
  }
  ExpectRightSummary(*backend_, Converted(values, DType::kFloat32));
}

TEST_P(BackendTest, SummarizesEveryType) {
  for (auto number = static_cast<int>(DType::kFloat32); number <= static_cast<int>(DType::kBool);
       ++number) {
    const auto dtype = static_cast<DType>(number);
    SCOPED_TRACE(NameOf(dtype));
    Tensor tensor = {dtype, {3000}, std::vector<std::byte>(3000 * SizeOf(dtype))};
    for (std::byte& byte : tensor.data)
      byte = static_cast<std::byte>(Uniform(0, dtype == DType::kBool ? 1 : 255));
    ExpectRightSummary(*backend_, tensor);
    ExpectRightSummary(*backend_, tensor, {3, 1});
  }
}

TEST_P(BackendTest, KeepsPrecisionFarFromZeroAndAtTheEnds) {
  for (const ChannelLayout layout : {ChannelLayout{}, ChannelLayout{4, 1}}) {
    for (const auto& values : {Normal(9000, 1e6, 1), Normal(9000, 0, 3e37F),
                               Normal(9000, 0, 1e-41F), std::vector<float>(9000, 0.1F),
                               std::vector<float>(9000, FLT_MAX), std::vector<float>(9000, 0)}) {
      ExpectRightSummary(*backend_, Converted(values, DType::kFloat32), layout);
    }
  }
}

TEST_P(BackendTest, KeepsPrecisionOfNearlyConstantHalves) {
  for (const auto& [dtype, usual, odd] : {std::tuple(DType::kFloat16, 65504.0F, 65472.0F),
                                          {DType::kBFloat16, -0x1.FEp126F, -0x1.FCp126F}}) {
    std::vector<float> values(5000, usual);
    ExpectRightSummary(*backend_, Converted(values, dtype));
    values[0] = odd;
    ExpectRightSummary(*backend_, Converted(values, dtype));
  }
}

TEST_P(BackendTest, RareValuesThatDoNotCountLeaveNoTraceInTheHistogram) {
  std::vector<float> values = Normal(30'001);
  for (float& x : values) x = std::max(x, 0.0F);
  values[2047] = values[30'000] = -kNan;
  values[9000] = kInf;
  for (const DType dtype : kFloatTypes) {
    for (const ChannelLayout layout : {ChannelLayout{}, ChannelLayout{5, 1}}) {
      ExpectRightSummary(*backend_, Converted(values, dtype), layout);
      ExpectRightSummary(*backend_, Converted(Normal(3000), dtype), layout);
    }
  }
}

TEST_P(BackendTest, NegativeZeroIsZero) {
  const Summary summary = Summarized(*backend_, SliceOf(std::vector<float>(2000, -0.0F)));
  EXPECT_FALSE(std::signbit(summary.channels[0].min));
  EXPECT_FALSE(std::signbit(summary.channels[0].max));
  EXPECT_THAT(BinsOf(summary.histograms[0]), ElementsAre(Pair(0, 2000)));
}

TEST_P(BackendTest, SummarizesPerChannelFromAnyPosition) {
  for (const ChannelLayout layout : kLayouts) {
    SCOPED_TRACE(fmt::format("{} channels, runs of {}", layout.channels, layout.inner));
    const int64_t far = (int64_t{1} << 40) + Uniform(0, 9999);
    ExpectRightSummary(*backend_, Converted(Normal(11'000, 3), DType::kFloat32), layout,
                       HistogramMode::kTensor, far);
    ExpectRightSummary(*backend_, Converted(Awkward(11'000), DType::kBFloat16), layout,
                       HistogramMode::kChannel, Uniform(0, 9999));
  }
}

TEST_P(BackendTest, SummarizesLargeTensorsByColumns) {
  const Tensor tensor = Converted(Normal(600'000), DType::kFloat16);
  ExpectRightSummary(*backend_, tensor, {7, 3});
  ExpectRightSummary(*backend_, tensor, {7, 3}, HistogramMode::kChannel);
}

TEST_P(BackendTest, AnySplitAndOrderOfAFilteredTensorGivesOneSummary) {
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    const Shape shape = {Uniform(1, 5), Uniform(1, 12), Uniform(1, 330)};
    const int64_t count = ElementCount(shape);
    const ChannelLayout layout =
        round % 4 == 3 ? ChannelLayout{} : Must(LayoutAlong(round % 4, shape));
    const auto mode = static_cast<HistogramMode>(1 + round % 3);
    const Tensor tensor =
        Converted(round % 2 == 0 ? Normal(count) : Awkward(count), kFloatTypes[Uniform(0, 3)]);

    // A mask of whole rows, or of single values.
    const int64_t masked_run = round % 5 < 3 ? shape[2] : 1;
    Selection::Mask mask = {masked_run == 1 ? shape : Shape{shape[0], shape[1]}};
    std::vector<uint8_t> keep;
    while (std::ssize(keep) < count) {
      mask.keep.push_back(static_cast<uint8_t>(Uniform(0, 3)));
      keep.insert(keep.end(), masked_run, mask.keep.back());
    }
    const Selection selection = Must(Selection::Create(shape, {.mask = mask}));
    const Filter filter = {&selection, round % 7 < 3 ? ValidRange{-2, 2.5} : ValidRange{}};

    const Slice whole = SliceOf(tensor, layout);
    std::vector<Slice> chunks;
    for (int64_t i = 0; i < count; i += chunks.back().count)
      chunks.push_back(whole.Sub(i, Uniform(1, count)));
    std::ranges::shuffle(chunks, random_);
    Summary summary = Summary::Empty(layout.channels, mode);
    for (const Slice& chunk : chunks) summary.Merge(Summarized(*backend_, chunk, mode, filter));
    ExpectAgreement(summary,
                    TwoPassSummary(Widened(tensor), whole, mode, filter.valid_range, keep));
  }
}

TEST_P(BackendTest, ABatchInPartsIsSummarizedAndThenQuantizedInOtherParts) {
  for (const ChannelLayout layout : {ChannelLayout{}, {12, 196}, {40, 1}}) {
    Tensor tensor = Converted(Awkward(700'000), DType::kFloat32);
    Tensor want = tensor;
    const Slice whole = SliceOf(tensor, layout);
    const auto parts = [&](int64_t size) {
      std::vector<Slice> parts;
      for (int64_t i = 0; i < whole.count; i += size) parts.push_back(whole.Sub(i, size));
      return parts;
    };
    const auto batch =
        backend_->Begin({whole.bytes(), layout.channels, HistogramMode::kTensor, true});
    for (Slice part : parts(Uniform(50'000, 400'000))) {
      std::vector<std::byte> chunk(part.bytes());  // Gone before the next part, as in the server.
      part.data = std::memcpy(chunk.data(), part.data, chunk.size());
      ASSERT_OK(batch->Summarize(part, {}));
      std::ranges::fill(chunk, std::byte{0xFF});
    }
    ExpectAgreement(Must(batch->TakeSummary()),
                    TwoPassSummary(Widened(tensor), whole, HistogramMode::kTensor));

    const std::vector grids(layout.channels, QuantizerOf({}, {-1, 2}).grid);
    ASSERT_OK(batch->FakeQuantize(parts(Uniform(50'000, 400'000)), grids));
    ASSERT_OK(NewReferenceBackend()->FakeQuantize(SliceOf(want, layout), grids, want.data.data()));
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    EXPECT_TRUE(std::ranges::equal(Widened(tensor), Widened(want), same));
  }
}

TEST_P(BackendTest, ServesSeveralThreadsAtOnce) {
  std::jthread threads[3];
  for (std::jthread& thread : threads) {
    thread = std::jthread([this, tensor = Converted(Awkward(30'000), DType::kFloat32)] {
      ExpectRightSummary(*backend_, tensor);
    });
  }
}

}  // namespace
}  // namespace calibrant
