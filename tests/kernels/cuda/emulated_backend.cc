#include "tests/kernels/cuda/emulated_backend.h"

#include <utility>

#include "tests/kernels/cuda/emulation.h"
// Only after the emulation.
#include "kernels/cuda/device/quantize.cuh"
#include "kernels/cuda/device/summarize.cuh"
#include "kernels/cuda/queue_backend.h"

namespace calibrant {
namespace {

// Does nothing until Wait, and gives out exact buffers full of rubbish, so that
// a missing wait, copy or clear shows.
class EmulatedQueue final : public cuda::Queue {
 public:
  absl::StatusOr<Buffer> Reserve(int slot, int64_t bytes) override {
    host_[slot] = std::vector<uint8_t>(bytes, 0xA5);
    device_[slot] = std::vector<uint8_t>(bytes, 0x5A);
    return Buffer{host_[slot].data(), device_[slot].data(), bytes};
  }

  absl::Status Upload(const Buffer& buffer) override {
    return Defer([=] { std::memcpy(buffer.device, buffer.host, buffer.bytes); });
  }

  absl::Status Download(const Buffer& buffer) override {
    return Defer([=] { std::memcpy(buffer.host, buffer.device, buffer.bytes); });
  }

  absl::Status ZeroOnDevice(const Buffer& buffer) override {
    return Defer([=] { std::memset(buffer.device, 0, buffer.bytes); });
  }

  absl::Status Launch(const cuda::KernelArguments& arguments) override {
    const auto run = [](const auto& each) {
      emulation::Launch(/*blocks=*/2, /*threads=*/64, [&] { cuda::KernelFor(each)(each); });
    };
    return Defer([=] { std::visit(run, arguments); });
  }

  absl::Status Wait() override {
    for (const auto& work : std::exchange(queued_, {})) work();
    return absl::OkStatus();
  }

 private:
  absl::Status Defer(std::function<void()> work) {
    queued_.push_back(std::move(work));
    return absl::OkStatus();
  }

  std::array<std::vector<uint8_t>, kSlots> host_;
  std::array<std::vector<uint8_t>, kSlots> device_;
  std::vector<std::function<void()>> queued_;
};

}  // namespace

std::unique_ptr<Backend> NewEmulatedCudaBackend() {
  return cuda::NewQueueBackend({.device = "emulated",
                                .description = "CUDA on threads",
                                .new_queue = [] { return std::make_unique<EmulatedQueue>(); },
                                .piece_values = 20'011});
}

}  // namespace calibrant
