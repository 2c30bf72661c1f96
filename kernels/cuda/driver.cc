#include "kernels/cuda/driver.h"

#include <dlfcn.h>

#include "kernels/base/status.h"

namespace calibrant::cuda {
namespace {

absl::StatusOr<Driver> Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Unavailable("there is no NVIDIA driver: {}", dlerror());
  Driver driver;
#define CALIBRANT_FIND(name, ...)                                                               \
  driver.name.address = reinterpret_cast<decltype(driver.name.address)>(dlsym(library, #name)); \
  if (driver.name.address == nullptr) return Unavailable("the NVIDIA driver has no " #name);
  CALIBRANT_DRIVER_FUNCTIONS(CALIBRANT_FIND)
#undef CALIBRANT_FIND
  if (const absl::Status status = driver.Call(&Driver::cuInit, 0); !status.ok())
    return Unavailable("the NVIDIA driver does not start: {}", MessageOf(status));
  return driver;
}

}  // namespace

absl::StatusOr<const Driver*> Driver::Get() {
  static const auto& driver = *new absl::StatusOr<Driver>(Load());
  if (!driver.ok()) return driver.status();
  return &*driver;
}

absl::Status Driver::StatusOf(int result, const char* symbol) const {
  if (result == kSuccess) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString.address(result, &text);
  return {
      result == kErrorOutOfMemory ? absl::StatusCode::kResourceExhausted
                                  : absl::StatusCode::kInternal,
      fmt::format("CUDA error {} in {}: {}", result, symbol, text != nullptr ? text : "unknown")};
}

}  // namespace calibrant::cuda
