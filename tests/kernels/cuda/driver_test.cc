// Compares the project's declarations of the driver with NVIDIA's header. It is built only where
// there is a CUDA toolkit.
#include "kernels/cuda/driver.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <string>
#include <type_traits>
#include <vector>

namespace calibrant::cuda {
namespace {

static_assert(kSuccess == CUDA_SUCCESS && kErrorOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY &&
              kErrorNotReady == CUDA_ERROR_NOT_READY &&
              kErrorUnsupportedInCapture == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
static_assert(kMultiprocessorCountAttribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kMemoryTypeAttribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
              kDeviceOrdinalAttribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL &&
              kDeviceMemoryType == CU_MEMORYTYPE_DEVICE);
static_assert(kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE &&
              kRelaxedCaptureMode == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING &&
              kBlockingEvent == CU_EVENT_BLOCKING_SYNC && kUntimedEvent == CU_EVENT_DISABLE_TIMING);

// What a parameter is to the machine. We write an enumeration as int, and a device address as a
// pointer.
template <typename T>
std::string Passing() {
  using Bare = std::remove_cv_t<T>;
  using Pointee = std::remove_cv_t<std::remove_pointer_t<Bare>>;
  if constexpr (std::is_same_v<Bare, CUdeviceptr> || std::is_void_v<Pointee>) {
    return "address";
  } else if constexpr (std::is_class_v<Pointee>) {
    return typeid(Bare).name();
  } else if constexpr (std::is_pointer_v<Bare>) {
    return "pointer to " + Passing<Pointee>();
  } else {
    return std::to_string(sizeof(T)) + " bytes";
  }
}

template <typename Result, typename... Parameters>
std::vector<std::string> SignatureOf(Result (* /*function*/)(Parameters...)) {
  return {Passing<Result>(), Passing<Parameters>()...};
}

TEST(DriverTest, DeclaresEachFunctionAsNvidiaDoes) {
#define COMPARE(name, ...)                                                                  \
  EXPECT_EQ(SignatureOf(Driver().name.address), SignatureOf(decltype(&::name){})) << #name; \
  EXPECT_STREQ(Driver().name.symbol, #name);
  CALIBRANT_DRIVER_FUNCTIONS(COMPARE)
}

}  // namespace
}  // namespace calibrant::cuda
