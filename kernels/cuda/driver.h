// The part of NVIDIA's driver API that Calibrant calls. It is declared here and loaded at run time,
// so one program runs with or without a driver, and links no CUDA library. A test compares these
// declarations with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

namespace calibrant::cuda {

using ContextHandle = CUctx_st*;
using EventHandle = CUevent_st*;
using KernelHandle = CUfunc_st*;
using ModuleHandle = CUmod_st*;
using StreamHandle = CUstream_st*;  // A cudaStream_t. Null is the default stream.

// The values of the driver's enumerations.
inline constexpr int kSuccess = 0;
inline constexpr int kErrorOutOfMemory = 2;
inline constexpr int kErrorNotReady = 600;
inline constexpr int kErrorUnsupportedInCapture = 900;
inline constexpr int kMultiprocessorCountAttribute = 16;
inline constexpr int kMemoryTypeAttribute = 2;
inline constexpr int kDeviceOrdinalAttribute = 9;
inline constexpr int kDeviceMemoryType = 2;
inline constexpr int kNotCapturing = 0;
inline constexpr int kRelaxedCaptureMode = 2;
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kBlockingEvent = 1;
inline constexpr unsigned kUntimedEvent = 2;

// Each function as X(its symbol, its parameters...). All return kSuccess or an error's number.
#define CALIBRANT_DRIVER_FUNCTIONS(X)                                                         \
  X(cuInit, unsigned)                                                                         \
  X(cuGetErrorString, int, const char**)                                                      \
  X(cuDeviceGetCount, int*)                                                                   \
  X(cuDeviceGet, int*, int)                                                                   \
  X(cuDeviceGetName, char*, int, int)                                                         \
  X(cuDeviceGetAttribute, int*, int, int)                                                     \
  X(cuDeviceTotalMem_v2, size_t*, int)                                                        \
  X(cuDevicePrimaryCtxRetain, ContextHandle*, int)                                            \
  X(cuCtxPushCurrent_v2, ContextHandle)                                                       \
  X(cuCtxPopCurrent_v2, ContextHandle*)                                                       \
  X(cuCtxSynchronize)                                                                         \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                  \
  X(cuModuleLoadData, ModuleHandle*, const void*)                                             \
  X(cuModuleGetFunction, KernelHandle*, ModuleHandle, const char*)                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, KernelHandle, int, size_t)             \
  X(cuLaunchKernel, KernelHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, StreamHandle, void**, void**)                                                   \
  X(cuMemAlloc_v2, void**, size_t)                                                            \
  X(cuMemFree_v2, void*)                                                                      \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                 \
  X(cuMemFreeHost, void*)                                                                     \
  X(cuMemsetD8Async, void*, unsigned char, size_t, StreamHandle)                              \
  X(cuMemcpyHtoDAsync_v2, void*, const void*, size_t, StreamHandle)                           \
  X(cuMemcpyDtoHAsync_v2, void*, const void*, size_t, StreamHandle)                           \
  X(cuPointerGetAttributes, unsigned, int*, void**, const void*)                              \
  X(cuStreamCreateWithPriority, StreamHandle*, unsigned, int)                                 \
  X(cuStreamDestroy_v2, StreamHandle)                                                         \
  X(cuStreamGetCtx, StreamHandle, ContextHandle*)                                             \
  X(cuStreamIsCapturing, StreamHandle, int*)                                                  \
  X(cuStreamSynchronize, StreamHandle)                                                        \
  X(cuStreamWaitEvent, StreamHandle, EventHandle, unsigned)                                   \
  X(cuEventCreate, EventHandle*, unsigned)                                                    \
  X(cuEventDestroy_v2, EventHandle)                                                           \
  X(cuEventRecord, EventHandle, StreamHandle)                                                 \
  X(cuEventQuery, EventHandle)                                                                \
  X(cuEventSynchronize, EventHandle)

template <typename... Parameters>
struct DriverFunction {
  const char* symbol;
  int (*address)(Parameters...) = nullptr;
};

struct Driver {
  // Loads and starts libcuda.so.1 at the first call, and remembers the outcome. Unavailable, with
  // the reason, if there is no driver or it has no GPU. Thread-safe.
  static absl::StatusOr<const Driver*> Get();

  // ResourceExhausted for a lack of memory, and Internal for any other error.
  absl::Status StatusOf(int result, const char* symbol) const;

  // Calls one of the functions below: `driver.Call(&Driver::cuInit, 0)`.
  template <typename Function, typename... Arguments>
  absl::Status Call(Function Driver::*function, Arguments... arguments) const {
    return StatusOf((this->*function).address(arguments...), (this->*function).symbol);
  }

#define CALIBRANT_DECLARE(symbol, ...) DriverFunction<__VA_ARGS__> symbol = {#symbol};
  CALIBRANT_DRIVER_FUNCTIONS(CALIBRANT_DECLARE)
#undef CALIBRANT_DECLARE
};

}  // namespace calibrant::cuda
