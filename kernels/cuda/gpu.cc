#include "kernels/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "kernels/cuda/device/arguments.h"
#include "kernels/cuda/device/kernel_list.h"
#include "kernels/cuda/image.h"

namespace calibrant::cuda {
namespace {

// The share of a GPU's memory that may be taken, unless the environment says otherwise.
constexpr int64_t kDefaultMemoryDivisor = 16;

#define CALIBRANT_NAME(name, ...) #name,
constexpr const char* kKernelNames[] = {CALIBRANT_KERNELS(CALIBRANT_NAME)};
#undef CALIBRANT_NAME

absl::StatusOr<int64_t> MemoryLimit(const Driver& driver, int device) {
  if (const char* text = std::getenv(kMemoryLimitVariable)) {
    int64_t bytes = 0;
    if (absl::SimpleAtoi(text, &bytes) && bytes >= 0) return bytes;
    return InvalidArgument("{} must be a number of bytes, not '{}'", kMemoryLimitVariable, text);
  }
  size_t total = 0;
  RETURN_IF_ERROR(driver.Call(&Driver::cuDeviceTotalMem_v2, &total, device));
  return static_cast<int64_t>(total) / kDefaultMemoryDivisor;
}

}  // namespace

absl::StatusOr<Gpu*> Gpu::Open(int ordinal) {
  static auto& mu = *new std::mutex;
  static auto& gpus = *new std::map<int, std::unique_ptr<Gpu>>;
  ASSIGN_OR_RETURN(const Driver* driver, Driver::Get());
  const std::lock_guard lock(mu);
  std::unique_ptr<Gpu>& gpu = gpus[ordinal];
  if (gpu == nullptr) {
    absl::StatusOr<std::unique_ptr<Gpu>> created = Create(*driver, ordinal);
    if (!created.ok()) return Unavailable("{}", MessageOf(created.status()));
    gpu = *std::move(created);
  }
  return gpu.get();
}

absl::StatusOr<Gpu*> Gpu::Holding(const void* data) {
  ASSIGN_OR_RETURN(const Driver* driver, Driver::Get());
  int type = 0;
  int ordinal = 0;
  std::array attributes = {kMemoryTypeAttribute, kDeviceOrdinalAttribute};
  std::array<void*, 2> values = {&type, &ordinal};
  RETURN_IF_ERROR(driver->Call(&Driver::cuPointerGetAttributes, attributes.size(),
                               attributes.data(), values.data(), data));
  return type == kDeviceMemoryType ? Open(ordinal) : nullptr;
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Create(const Driver& driver, int ordinal) {
  int count = 0;
  RETURN_IF_ERROR(driver.Call(&Driver::cuDeviceGetCount, &count));
  if (ordinal >= count) return Unavailable("there is no GPU {}: this host has {}", ordinal, count);
  int device = 0;
  RETURN_IF_ERROR(driver.Call(&Driver::cuDeviceGet, &device, ordinal));
  ASSIGN_OR_RETURN(const int64_t memory_limit, MemoryLimit(driver, device));
  ContextHandle context = nullptr;
  RETURN_IF_ERROR(driver.Call(&Driver::cuDevicePrimaryCtxRetain, &context, device));

  std::unique_ptr<Gpu> gpu(new Gpu(driver, context, memory_limit));
  std::array<char, 256> model = {};
  RETURN_IF_ERROR(driver.Call(&Driver::cuDeviceGetName, model.data(), model.size(), device));
  RETURN_IF_ERROR(driver.Call(&Driver::cuDeviceGetAttribute, &gpu->multiprocessors_,
                              kMultiprocessorCountAttribute, device));
  ASSIGN_OR_RETURN(gpu->side_stream_, Stream::Create(gpu->context_));
  gpu->ordinal_ = ordinal;
  gpu->model_ = model.data();
  return gpu;
}

absl::StatusOr<Kernel> Gpu::FindKernel(std::string_view name) {
  const std::lock_guard lock(kernels_mu_);
  if (!kernels_) {
    absl::StatusOr<Kernels> loaded = LoadKernels();
    if (absl::IsResourceExhausted(loaded.status())) return loaded.status();
    kernels_ = std::move(loaded);
  }
  const absl::StatusOr<Kernels>& kernels = *kernels_;
  if (!kernels.ok()) {
    if (kImage.cuda_version == 0)
      return Unavailable("this build has no GPU kernels: it found no nvcc");
    return Unavailable("{} cannot load this build's kernels, which need a driver for CUDA {}: {}",
                       model_, kImage.cuda_version, MessageOf(kernels.status()));
  }
  const auto found = kernels->find(name);
  if (found == kernels->end()) return Internal("there is no kernel {}", name);
  return found->second;
}

absl::StatusOr<Gpu::Kernels> Gpu::LoadKernels() const {
  ModuleHandle module = nullptr;
  RETURN_IF_ERROR(context_.Call(&Driver::cuModuleLoadData, &module, kImage.data));
  Kernels kernels;
  for (const char* name : kKernelNames) {
    Kernel& kernel = kernels[name];
    int blocks = 0;
    RETURN_IF_ERROR(context_.Call(&Driver::cuModuleGetFunction, &kernel.handle, module, name));
    RETURN_IF_ERROR(context_.Call(&Driver::cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks,
                                  kernel.handle, kBlockThreads, 0));
    kernel.resident_blocks = int64_t{std::max(blocks, 1)} * multiprocessors_;
  }
  return kernels;
}

absl::Status Gpu::LaunchWith(const Kernel& kernel, int64_t blocks, StreamHandle stream,
                             void* arguments) const {
  return context_.Call(&Driver::cuLaunchKernel, kernel.handle, blocks, 1, 1, kBlockThreads, 1, 1, 0,
                       stream, &arguments, nullptr);
}

void Gpu::KeepUntil(Event event, std::shared_ptr<const void> owned) {
  const std::lock_guard lock(kept_mu_);
  kept_.push_back({std::move(event), std::move(owned)});
}

void Gpu::KeepUntilDone(StreamHandle stream, std::shared_ptr<const void> owned) {
  absl::StatusOr<Event> event = Event::Create(context_);
  if (event.ok() && event->Record(stream).ok())
    return KeepUntil(*std::move(event), std::move(owned));
  context_.Try(&Driver::cuStreamSynchronize, stream);
}

void Gpu::KeepForGood(std::shared_ptr<const void> owned) {
  const std::lock_guard lock(kept_mu_);
  kept_for_good_.push_back(std::move(owned));
}

void Gpu::ReleaseFinished() {
  std::list<Kept> finished;
  const std::lock_guard lock(kept_mu_);
  const auto is_pending = [](const Kept& kept) { return kept.event.IsPending(); };
  finished.splice(finished.end(), kept_, kept_.begin(), std::ranges::find_if(kept_, is_pending));
}

}  // namespace calibrant::cuda
