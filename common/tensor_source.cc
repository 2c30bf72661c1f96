#include "common/tensor_source.h"

#include "kernels/base/status.h"

namespace calibrant {

TensorSource TensorSource::Of(const TensorView& view) {
  return {view.dtype, view.shape, [view](int64_t offset, std::span<std::byte> out) {
            if (view.data == nullptr && !out.empty()) return InvalidArgument("its data is null");
            if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
              return InvalidArgument("shape {} has {} strides", ToString(view.shape),
                                     view.strides.size());
            }
            const int64_t size = SizeOf(view.dtype);
            view.CopyTo(offset / size, std::ssize(out) / size, out.data());
            return absl::OkStatus();
          }};
}

}  // namespace calibrant
