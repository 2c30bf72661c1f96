#include "server/devices/open.h"

#include <spdlog/spdlog.h>

#include "absl/strings/numbers.h"
#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/self_check.h"

namespace calibrant {
namespace {

absl::StatusOr<std::unique_ptr<Backend>> OpenChecked(int ordinal, const GpuOpener& open_gpu) {
  ASSIGN_OR_RETURN(auto backend, open_gpu(ordinal));
  RETURN_IF_ERROR(Annotate(CheckAgainstReference(*backend),
                           backend->description() + " failed the start-up check"));
  return backend;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenWhereFaster(const GpuOpener& open_gpu,
                                                         const BatchTimer& time) {
  ASSIGN_OR_RETURN(auto gpu, OpenChecked(0, open_gpu));
  auto cpu = NewCpuBackend();
  ASSIGN_OR_RETURN(const GpuWins wins, Race(*gpu, *cpu, time));
  if (!wins.summarizing && !wins.quantizing)
    return Unavailable("{} is slower{}", gpu->description(), wins.figures);
  spdlog::info("{}", wins.ToString());
  return NewFasterOfTwo(std::move(gpu), std::move(cpu), wins);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const std::string& device,
                                                    const GpuOpener& open_gpu,
                                                    const BatchTimer& time) {
  if (device == "cpu") return NewCpuBackend();
  if (device == "auto") {
    auto gpu = OpenWhereFaster(open_gpu, time);
    if (gpu.ok()) return gpu;
    spdlog::log(absl::IsUnavailable(gpu.status()) ? spdlog::level::info : spdlog::level::warn,
                "using the CPU: {}", MessageOf(gpu.status()));
    return NewCpuBackend();
  }
  int ordinal = 0;
  if (device != "cuda" && !(device.starts_with("cuda:") &&
                            absl::SimpleAtoi(device.substr(5), &ordinal) && ordinal >= 0)) {
    return InvalidArgument("--device is '{}', not auto, cpu, cuda or cuda:N", Printable(device));
  }
  return Annotate(OpenChecked(ordinal, open_gpu), "--device " + device);
}

}  // namespace calibrant
