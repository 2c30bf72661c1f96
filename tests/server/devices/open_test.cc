#include "server/devices/open.h"

#include "tests/support/faulty_backend.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using Fault = FaultyBackend::Fault;

GpuOpener GpuWith(Fault fault) {
  return [fault](int /*ordinal*/) { return std::make_unique<FaultyBackend>(fault); };
}

// The CPU takes a nanosecond a byte. The GPU takes half a millisecond, and so long for each byte.
BatchTimer GpuTaking(double summarizing, double quantizing) {
  return [=](Backend& backend, const BatchSpec& spec) {
    const auto bytes = static_cast<double>(spec.bytes);
    if (backend.device() == "cpu") return 1e-9 * bytes;
    return 5e-4 + (spec.quantize ? quantizing : summarizing) * bytes;
  };
}

TEST(DeviceTest, UsesAGpuThatAgreesWithTheCpu) {
  const BatchTimer fast = GpuTaking(1e-10, 1e-10);
  EXPECT_EQ(Must(OpenDevice("auto", GpuWith(Fault::kNone), fast))->device(), "cuda:0");
  EXPECT_EQ(Must(OpenDevice("cuda", GpuWith(Fault::kNone)))->device(), "cuda:0");
  EXPECT_EQ(Must(OpenDevice("cpu", GpuWith(Fault::kNone), fast))->device(), "cpu");
}

TEST(DeviceTest, AutoLeavesASlowerGpuAlone) {
  EXPECT_EQ(Must(OpenDevice("auto", GpuWith(Fault::kNone), GpuTaking(1e-9, 2e-9)))->device(),
            "cpu");
}

TEST(DeviceTest, TheGpuGetsOnlyTheBatchesThatItWins) {
  auto gpu = std::make_unique<FaultyBackend>(Fault::kError);  // Which shows where a batch went.
  auto cpu = NewReferenceBackend();
  const GpuWins wins = Must(Race(*gpu, *cpu, GpuTaking(1e-10, 2e-9)));
  EXPECT_THAT(wins.ToString(),
              testing::StartsWith("the GPU will summarize batches of 2048 KiB or more and quantize "
                                  "no batches"));
  const auto backend = NewFasterOfTwo(std::move(gpu), std::move(cpu), wins);
  const auto goes_to_gpu = [&](int64_t bytes, bool quantize) {
    return !backend->Begin({bytes, 1, HistogramMode::kTensor, quantize})->Summarize({}, {}).ok();
  };
  EXPECT_TRUE(goes_to_gpu(2 << 20, false));
  EXPECT_FALSE(goes_to_gpu((2 << 20) - 1, false));
  EXPECT_FALSE(goes_to_gpu(1 << 30, true));
}

TEST(DeviceTest, NeverUsesAGpuThatDisagrees) {
  EXPECT_EQ(Must(OpenDevice("auto", GpuWith(Fault::kHistogram), GpuTaking(0, 0)))->device(), "cpu");
  EXPECT_TRUE(
      FailsWith(OpenDevice("cuda", GpuWith(Fault::kHistogram)), kInternal, "start-up check"));
}

TEST(DeviceTest, ReadsTheOrdinal) {
  const GpuOpener none = [](int ordinal) { return Unavailable("no GPU {}", ordinal); };
  EXPECT_TRUE(FailsWith(OpenDevice("cuda:3", none), kUnavailable, "no GPU 3"));
  for (const char* device : {"gpu", "cuda:", "cuda:-1", "cuda:x"}) {
    EXPECT_TRUE(FailsWith(OpenDevice(device, none), kInvalidArgument, device));
  }
}

}  // namespace
}  // namespace calibrant
