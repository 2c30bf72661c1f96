#include "common/tensor_source.h"

#include "kernels/base/status.h"

namespace calibrant {

TensorSource TensorSource::Of(const TensorView& view) {
  return {view.dtype, view.shape, [view](int64_t offset, std::span<std::byte> out) {
            RETURN_IF_ERROR(view.Validate());
            const int64_t size = SizeOf(view.dtype);
            view.CopyTo(offset / size, std::ssize(out) / size, out.data());
            return absl::OkStatus();
          }};
}

}  // namespace calibrant
