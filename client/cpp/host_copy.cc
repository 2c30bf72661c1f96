#include "client/cpp/host_copy.h"

#include <atomic>
#include <cstdio>
#include <vector>

#include "common/name.h"
#include "kernels/cuda/gpu.h"

namespace calibrant {
namespace {

// Copies all the memory from the view's first element to its last, and points the view at the copy.
// A view of host memory stays as it is.
absl::Status MoveToHost(TensorView& view, cuda::StreamHandle stream, std::vector<std::byte>& copy) {
  RETURN_IF_ERROR(view.Validate());
  if (ElementCount(view.shape) == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(cuda::Gpu * gpu, cuda::Gpu::Holding(view.data));
  if (gpu == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool capturing, gpu->context().IsCapturing(stream));
  if (capturing) return Unimplemented("a CUDA graph cannot capture a copy of it to the host");

  const int64_t size = SizeOf(view.dtype);
  const std::vector<int64_t> strides = view.Strides();
  int64_t before = 0;
  int64_t after = size;
  for (size_t i = 0; i < strides.size(); ++i)
    (strides[i] < 0 ? before : after) += (view.shape[i] - 1) * std::abs(strides[i]) * size;
  copy.resize(before + after);
  RETURN_IF_ERROR(gpu->context().Call(&cuda::Driver::cuMemcpyDtoHAsync_v2, copy.data(),
                                      static_cast<const std::byte*>(view.data) - before,
                                      copy.size(), stream));
  view.data = &copy[before];
  return gpu->context().Call(&cuda::Driver::cuStreamSynchronize, stream);
}

}  // namespace

absl::Status WithHostCopy(
    const CudaTensor& tensor, BatchOptions options,
    const std::function<absl::Status(const TensorView&, const BatchOptions&)>& use) {
  TensorView view = tensor.view;
  std::vector<std::byte> values;
  std::vector<std::byte> mask;
  RETURN_IF_ERROR(MoveToHost(view, tensor.stream, values));
  if (values.empty() && ElementCount(view.shape) > 0)
    return InvalidArgument("its values are not in a GPU's memory");
  if (options.mask)
    RETURN_IF_ERROR(Annotate(MoveToHost(*options.mask, tensor.stream, mask), "mask"));
  return use(view, options);
}

void WarnOfHostCopy(std::string_view name, std::string_view cause,
                    const std::function<void(std::string_view)>& warn) {
  static std::atomic_flag has_warned;
  if (has_warned.test_and_set()) return;
  const std::string message =
      fmt::format("{}: it is copied to the host, which waits for the GPU, and so may others be: {}",
                  TensorLabel(name), cause);
  warn ? warn(message) : fmt::print(stderr, "calibrant: {}\n", message);
}

}  // namespace calibrant
