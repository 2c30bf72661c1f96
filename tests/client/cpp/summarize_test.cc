// Batches that are summarized in the client, on the host or on a GPU.
#include <numeric>

#include "tests/client/cpp/server_fixture.h"
#include "tests/support/cutting_proxy.h"
#include "tests/support/gpu.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void ExpectSame(const Stats& got, const Stats& want) {
  EXPECT_EQ(std::tie(got.count, got.excluded_count, got.last_step),
            std::tie(want.count, want.excluded_count, want.last_step));
  EXPECT_EQ(EndsOf(got), EndsOf(want));
  EXPECT_EQ(got.histogram.value().counts, want.histogram.value().counts);
  EXPECT_EQ(got.channels.value().max, want.channels.value().max);
}

using SummarizeTest = ServerTest;

TEST_F(SummarizeTest, EveryModeGivesTheSameResultsAndRefusals) {
  const Floats x = Normal(8 * 64 * 256);
  const Floats mask = {1, 0, 1, 1, 0, 0, 1, 1};
  for (const Summarize mode : {Summarize::kServer, Summarize::kClient, Summarize::kAuto}) {
    const std::string name = std::to_string(static_cast<int>(mode));
    const Client client = Connect({.summarize = mode});
    const Settings settings = {.axis = 1, .window = WindowSpec::Last(2), .valid_range = {{-2, 3}}};
    ASSERT_OK(client.Observe(name, TensorView::Of(x.data(), {1, 64}), {.settings = settings}));
    ASSERT_OK(client.Observe(name, TensorView::Of(x.data(), {8, 64, 256}),
                             {.mask = TensorView::Of(mask)}));
    ASSERT_OK(client.Observe(name, TensorView::Of(x.data(), {8, 256, 64}), {.axis = -1}));
    ASSERT_OK(client.Observe(name, TensorView::Of(x.data(), {8, 64, 256}), {.lengths = {1}}));
    EXPECT_TRUE(FailsWith(client.Flush(), kInvalidArgument, "1 lengths do not match"));
    EXPECT_EQ(Get(name).last_step, 2);
    ExpectSame(Get(name), Get(std::to_string(static_cast<int>(Summarize::kServer))));
  }
}

TEST_F(SummarizeTest, LargeTensorsCrossALineThatTheirValuesCouldNot) {
  const CuttingProxy proxy(address_, 100'000, 1);
  const Client client = Connect({.address = proxy.address()});
  const Floats x = Normal(1 << 18);
  for (int i = 0; i < 100; ++i) {
    ASSERT_OK(client.Observe("x", TensorView::Of(x)));
    if (i % 4 == 3) ASSERT_OK(client.Flush());
  }
  EXPECT_EQ(Get("x").count, 100 << 18);
  EXPECT_GT(proxy.cut_count(), 2);
}

TEST_F(SummarizeTest, SummariesOfSeveralChunksAndOfUnusualSize) {
  const Client client = Connect({.summarize = Summarize::kClient});
  std::vector<BFloat16> every_bin(0x7F00);
  for (size_t i = 0; i < every_bin.size(); ++i) every_bin[i].bits = static_cast<uint16_t>(i);
  const Floats wide = Normal(60'000);
  for (int i = 0; i < 200; ++i) {
    ASSERT_OK(client.Observe("bins", TensorView::Of(every_bin)));
    if (i % 150 == 0) ASSERT_OK(client.Observe("wide", TensorView::Of(wide), {.axis = 0}));
  }
  ASSERT_OK(client.Close());
  EXPECT_EQ(Get("bins").count, 200 * 0x7F00);
  EXPECT_EQ(Get("wide").channels.value().max, wide);
}

TEST_F(SummarizeTest, SettingsAreLearntAgainWhenTheyMayHaveChanged) {
  const Floats x = {-1, 2};
  const Client client = Connect({.summarize = Summarize::kClient});
  const auto count_after_observing = [&] {
    EXPECT_OK(client.Observe("x", TensorView::Of(x)));
    return Must(client.Get("x")).count;
  };
  EXPECT_EQ(count_after_observing(), 2);
  ASSERT_OK(client.CreateSnapshot("plain"));
  ASSERT_OK(client.Delete("x"));
  ASSERT_OK(client_.Declare("x", {.valid_range = {{0, 9}}}));
  EXPECT_EQ(count_after_observing(), 1);
  ASSERT_OK(client.Restore("plain"));
  EXPECT_EQ(count_after_observing(), 4);

  ASSERT_OK(client_.Delete("x"));
  ASSERT_OK(client_.Declare("x", {.keep_last = true}));
  EXPECT_EQ(count_after_observing(), 0);
  EXPECT_TRUE(FailsWith(client.Flush(), kAlreadyExists, "declared anew"));
  EXPECT_EQ(count_after_observing(), 2);
  EXPECT_EQ(FloatsOf(Must(client.Value("x"))), x);
}

class CudaClientTest : public ServerTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    program_.emplace();
  }

  std::optional<GpuProgram> program_;
};

TEST_F(CudaClientTest, DeviceTensorsGiveWhatHostTensorsDo) {
  const Floats x = Normal(6 * 20 * 128);
  const std::vector<int64_t> mask = {1, 0, 1, 1, 0, 1};
  const Settings settings = {.axis = 2, .valid_range = {{-2, 3}}};
  const Client sender = Connect({.summarize = Summarize::kServer});
  Collector collector;
  for (const bool mask_is_on_gpu : {false, true}) {
    BatchOptions options = {
        .mask = TensorView::Of(mask), .lengths = {20, 3, 0, 7, 9, 1}, .settings = settings};
    ASSERT_OK(client_.Observe("host", TensorView::Of(x.data(), {6, 20, 128}), options));
    if (mask_is_on_gpu) options.mask = program_->Upload(mask).view;
    const CudaTensor on_gpu = program_->Upload(x, {6, 20, 128});
    ASSERT_OK(client_.Observe("gpu", on_gpu, options));
    ASSERT_OK(collector.Observe("collected", on_gpu, options));
    ASSERT_OK(sender.Observe("sent", on_gpu, options));
    program_->Overwrite(on_gpu.view);
  }
  ASSERT_OK(sender.Flush());
  const Collector copy = collector;
  ASSERT_OK(client_.Merge(copy, {.step = 1}));
  for (const char* name : {"gpu", "collected", "sent"}) ExpectSame(Get(name), Get("host"));
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(CudaClientTest, KeepLastCopiesAStridedTensorToTheHost) {
  CudaTensor x = program_->Upload<float>({0, 1, 2, 3, 4, 5});
  x.view = {DType::kFloat32, static_cast<const float*>(x.view.data) + 2, {2, 2}, {-2, 3}};
  ASSERT_OK(client_.Observe("x", x, {.settings = Settings{.keep_last = true}}));
  EXPECT_THAT(FloatsOf(Must(client_.Value("x"))), ElementsAre(2, 5, 0, 3));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("keep_last needs its values")));
}

TEST_F(CudaClientTest, AHostPointerIsRefused) {
  const Floats x = {1};
  EXPECT_TRUE(FailsWith(client_.Observe("x", CudaTensor{TensorView::Of(x)}), kInvalidArgument,
                        "tensor x: its values are not in a GPU's memory"));
  EXPECT_TRUE(FailsWith(Collector().Observe("x", CudaTensor{TensorView::Of(x)}), kInvalidArgument,
                        "tensor x: its values are not in a GPU's memory"));
}

TEST_F(CudaClientTest, AnotherGpusStreamOrMaskIsRefused) {
  if (!cuda::Gpu::Open(1).ok()) GTEST_SKIP() << "needs two GPUs";
  GpuProgram other(1);
  const CudaTensor x = program_->Upload<float>({1});
  Collector collector;
  EXPECT_TRUE(FailsWith(collector.Observe("x", {x.view, other.stream()}), kInvalidArgument,
                        "its stream belongs to another GPU"));
  EXPECT_TRUE(FailsWith(client_.Observe("x", CudaTensor{x.view, other.stream()}), kInvalidArgument,
                        "its stream belongs to another GPU"));
  EXPECT_TRUE(FailsWith(collector.Observe("x", x, {.mask = other.Upload<float>({1}).view}),
                        kInvalidArgument, "it is on GPU 0, and its mask on GPU 1"));
  EXPECT_THAT(collector.entries(), testing::IsEmpty());
}

TEST_F(CudaClientTest, AGraphGoesOnAddingToACollector) {
  const CudaTensor x = program_->Upload<float>({1, 2, 3});
  Collector collector;
  Collector other;
  ASSERT_OK(other.Observe("x", x));
  ASSERT_OK(collector.Observe("x", x));
  const auto replay = program_->Capture([&] {
    EXPECT_OK(collector.Observe("x", x));
    EXPECT_TRUE(FailsWith(collector.Observe("new", x), kUnimplemented, "its first batch"));
    EXPECT_TRUE(FailsWith(client_.Observe("x", x), kUnimplemented, "with a Collector"));
  });
  ASSERT_OK(collector.Clear());
  ASSERT_OK(collector.Merge(other));
  replay();
  if (const auto fail = STAND_IN(StandInFail)) {
    fail("cuCtxSynchronize", cuda::kErrorUnsupportedInCapture, 0);
    EXPECT_TRUE(FailsWith(client_.Merge(collector), kUnimplemented, "is being captured"));
  }
  ASSERT_OK(client_.Merge(collector));
  EXPECT_THAT(Get("x").histogram.value().counts, ElementsAre(2, 2, 2));
}

TEST_F(CudaClientTest, ABatchThatTheGpuLosesIsReportedAndTheRestCount) {
  SKIP_ON_REAL_GPU();
  const CudaTensor x = program_->Upload<float>({1});
  ASSERT_OK(client_.Observe("x", x));
  ASSERT_OK(client_.Flush());
  STAND_IN(StandInFail)("cuEventSynchronize", 700, 0);
  for (int i = 0; i < 3; ++i) ASSERT_OK(client_.Observe("x", x));
  EXPECT_TRUE(FailsWith(client_.Flush(), kDataLoss, "tensor x: its summary was lost on the GPU"));
  EXPECT_EQ(Get("x").count, 3);
}

TEST_F(CudaClientTest, TheServerDrainsABatchOnceAndUploadsItOnce) {
  SKIP_ON_REAL_GPU();
  server_.reset();
  server_ = StartServer("store.db", "cuda");
  const Floats x = Normal(5 << 18);
  const int64_t before = STAND_IN(StandInDownloadedBytes)();
  const Quantized answer = Must(client_.Quantize("x", TensorView::Of(x)));
  EXPECT_EQ(STAND_IN(StandInDownloadedBytes)() - before, (5 << 20) + sizeof(uint64_t));
  server_.reset();
  server_ = StartServer("store.db", "cpu");
  EXPECT_TRUE(Must(client_.Quantize("y", TensorView::Of(x))).values.data == answer.values.data);
}

}  // namespace
}  // namespace calibrant
