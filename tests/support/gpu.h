// For tests that use a GPU as a program would. They run on whatever libcuda.so.1 is: CTest runs
// them on the stand-in driver, and again on a real GPU if there is one.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/cuda/gpu.h"
#include "kernels/tensor/tensor.h"
#include "tests/stand_in/controls.h"
#include "tests/support/status_matchers.h"

// One of the stand-in's controls, or null on a real driver.
#define STAND_IN(control) ::calibrant::DriverSymbol<decltype(control)>(#control)

#define SKIP_WITHOUT_GPU()                                     \
  if (const auto gpu = cuda::Gpu::Open(0); !gpu.ok()) {        \
    GTEST_SKIP() << "needs a GPU: " << gpu.status().message(); \
  }

#define SKIP_ON_REAL_GPU() \
  if (STAND_IN(StandInFail) == nullptr) GTEST_SKIP() << "needs the stand-in driver's controls"

namespace calibrant {

template <typename Function>
Function* DriverSymbol(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

// A stream of a program's own, and the memory that it has put on the GPU.
class GpuProgram {
 public:
  explicit GpuProgram(int ordinal = 0)
      : gpu_(*Must(cuda::Gpu::Open(ordinal))), stream_(Must(cuda::Stream::Create(context()))) {}

  ~GpuProgram() {
    context().Try(&cuda::Driver::cuCtxSynchronize);
    for (void* data : allocations_) context().Try(&cuda::Driver::cuMemFree_v2, data);
  }

  cuda::Gpu& gpu() const { return gpu_; }
  const cuda::Context& context() const { return gpu_.context(); }
  cuda::StreamHandle stream() const { return stream_.get(); }

  // Queues a copy to new memory. The values are there only for work that follows on the stream.
  CudaTensor Upload(const Tensor& tensor) {
    void*& data = allocations_.emplace_back();
    EXPECT_OK(context().Call(&cuda::Driver::cuMemAlloc_v2, &data, tensor.data.size() + 1));
    EXPECT_OK(context().Call(&cuda::Driver::cuMemcpyHtoDAsync_v2, data, tensor.data.data(),
                             tensor.data.size(), stream()));
    return {{tensor.dtype, data, tensor.shape}, stream()};
  }

  template <typename T>
  CudaTensor Upload(const std::vector<T>& values, Shape shape = {}) {
    const auto bytes = std::as_bytes(std::span(values));
    if (shape.empty()) shape = {std::ssize(values)};
    return Upload(Tensor{kDTypeOf<T>, std::move(shape), {bytes.begin(), bytes.end()}});
  }

  // Waits for the stream, and copies a dense tensor to the host.
  Tensor Download(const TensorView& view) const {
    Tensor tensor = Tensor::Zeros(view.dtype, view.shape);
    EXPECT_OK(context().Call(&cuda::Driver::cuMemcpyDtoHAsync_v2, tensor.data.data(), view.data,
                             tensor.data.size(), stream()));
    EXPECT_OK(context().Call(&cuda::Driver::cuStreamSynchronize, stream()));
    return tensor;
  }

  // Queues work that fills a dense tensor with NaN.
  void Overwrite(const TensorView& view) const {
    EXPECT_OK(context().Call(&cuda::Driver::cuMemsetD8Async, const_cast<void*>(view.data), 0xFF,
                             ElementCount(view.shape) * SizeOf(view.dtype), stream()));
  }

  // Captures what `work` queues on the stream, in the strictest mode. Returns a function that
  // replays it.
  std::function<void()> Capture(const std::function<void()>& work) const {
    void* graph = nullptr;
    void* ready = nullptr;
    EXPECT_EQ(CallByName("cuStreamBeginCapture_v2", stream(), 0), 0);
    work();
    EXPECT_EQ(CallByName("cuStreamEndCapture", stream(), &graph), 0) << "the capture was spoiled";
    EXPECT_EQ(CallByName("cuGraphInstantiateWithFlags", &ready, graph, uint64_t{0}), 0);
    CallByName("cuGraphDestroy", graph);
    const std::shared_ptr<void> owned(ready, DriverSymbol<int(void*)>("cuGraphExecDestroy"));
    return [this, owned] { EXPECT_EQ(CallByName("cuGraphLaunch", owned.get(), stream()), 0); };
  }

 private:
  template <typename... Arguments>
  int CallByName(const char* name, Arguments... arguments) const {
    const cuda::Driver& driver = *Must(cuda::Driver::Get());
    cuda::ContextHandle handle = nullptr;
    context().Try(&cuda::Driver::cuStreamGetCtx, stream(), &handle);
    driver.cuCtxPushCurrent_v2.address(handle);
    const int result = DriverSymbol<int(Arguments...)>(name)(arguments...);
    driver.cuCtxPopCurrent_v2.address(&handle);
    return result;
  }

  cuda::Gpu& gpu_;
  cuda::Stream stream_;
  std::vector<void*> allocations_;
};

}  // namespace calibrant
