// A Queue on a CUDA stream. Nothing here can be tested without a GPU, so it
// holds no logic that could live elsewhere.
#include <cuda_runtime_api.h>

#include <array>
#include <bit>

#include "kernels/base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/launch/launch.h"
#include "kernels/cuda/queue_backend.h"

namespace calibrant {
namespace {

absl::Status Check(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the next launch would report this error as its own.
  return Internal("CUDA could not {}: {}", action, cudaGetErrorString(error));
}

class StreamQueue final : public cuda::Queue {
 public:
  static absl::StatusOr<std::unique_ptr<Queue>> Create(int ordinal, int multiprocessors) {
    auto queue = std::make_unique<StreamQueue>(ordinal, multiprocessors);
    RETURN_IF_ERROR(queue->SelectDevice());
    RETURN_IF_ERROR(Check(cudaStreamCreateWithFlags(&queue->stream_, cudaStreamNonBlocking),
                          "create a stream"));
    return queue;
  }

  StreamQueue(int ordinal, int multiprocessors)
      : ordinal_(ordinal), multiprocessors_(multiprocessors) {}

  ~StreamQueue() override {
    if (stream_ == nullptr) return;
    cudaStreamSynchronize(stream_);
    for (Buffer& buffer : slots_) Free(buffer);
    cudaStreamDestroy(stream_);
  }

  // Every piece begins here, so this is where a new thread gets its device.
  absl::StatusOr<Buffer> Reserve(int slot, int64_t bytes) override {
    RETURN_IF_ERROR(SelectDevice());
    Buffer& buffer = slots_[slot];
    if (buffer.bytes < bytes) {
      Free(buffer);
      const size_t capacity = std::bit_ceil(static_cast<size_t>(bytes));
      RETURN_IF_ERROR(Check(cudaMallocHost(&buffer.host, capacity), "pin host memory"));
      RETURN_IF_ERROR(Check(cudaMalloc(&buffer.device, capacity), "allocate device memory"));
      buffer.bytes = static_cast<int64_t>(capacity);
    }
    return Buffer{buffer.host, buffer.device, bytes};
  }

  absl::Status Upload(const Buffer& buffer) override {
    return Check(
        cudaMemcpyAsync(buffer.device, buffer.host, buffer.bytes, cudaMemcpyHostToDevice, stream_),
        "upload");
  }

  absl::Status Download(const Buffer& buffer) override {
    return Check(
        cudaMemcpyAsync(buffer.host, buffer.device, buffer.bytes, cudaMemcpyDeviceToHost, stream_),
        "download");
  }

  absl::Status ZeroOnDevice(const Buffer& buffer) override {
    return Check(cudaMemsetAsync(buffer.device, 0, buffer.bytes, stream_), "clear device memory");
  }

  absl::Status Launch(const cuda::KernelArguments& arguments) override {
    return Check(cuda::LaunchKernel(arguments, multiprocessors_, stream_), "launch a kernel");
  }

  absl::Status Wait() override { return Check(cudaStreamSynchronize(stream_), "run a kernel"); }

 private:
  absl::Status SelectDevice() const { return Check(cudaSetDevice(ordinal_), "select the device"); }

  static void Free(Buffer& buffer) {
    cudaFreeHost(buffer.host);
    cudaFree(buffer.device);
    buffer = {};
  }

  int ordinal_;
  int multiprocessors_;
  cudaStream_t stream_ = nullptr;
  std::array<Buffer, kSlots> slots_;  // `bytes` is the capacity.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> NewCudaBackend(int ordinal) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return Unavailable("no usable GPU and driver: {}", cudaGetErrorString(error));
  }
  if (ordinal >= count) return Unavailable("there is no GPU {}: this host has {}", ordinal, count);
  cudaDeviceProp properties = {};
  RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal), "describe the device"));
  return cuda::NewQueueBackend(
      {.device = fmt::format("cuda:{}", ordinal),
       .description = properties.name,
       .new_queue = [ordinal, multiprocessors = properties.multiProcessorCount] {
         return StreamQueue::Create(ordinal, multiprocessors);
       }});
}

}  // namespace calibrant
