#include "server/device.h"

#include "tests/support/faulty_backend.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using Fault = FaultyBackend::Fault;

GpuOpener GpuWith(Fault fault) {
  return [fault](int /*ordinal*/) { return std::make_unique<FaultyBackend>(fault); };
}

TEST(DeviceTest, UsesAGpuThatAgreesWithTheCpu) {
  EXPECT_EQ(Must(OpenDevice("auto", GpuWith(Fault::kNone)))->device(), "cuda:0");
  EXPECT_EQ(Must(OpenDevice("cuda", GpuWith(Fault::kNone)))->device(), "cuda:0");
  EXPECT_EQ(Must(OpenDevice("cpu", GpuWith(Fault::kNone)))->device(), "cpu");
}

TEST(DeviceTest, NeverUsesAGpuThatDisagrees) {
  EXPECT_EQ(Must(OpenDevice("auto", GpuWith(Fault::kHistogram)))->device(), "cpu");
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
