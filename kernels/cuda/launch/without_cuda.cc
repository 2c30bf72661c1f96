// Compiled in place of the rest of this directory when there is no nvcc.
#include "kernels/base/status.h"
#include "kernels/cuda/cuda_backend.h"

namespace calibrant {

absl::StatusOr<std::unique_ptr<Backend>> NewCudaBackend(int /*ordinal*/) {
  return Unavailable("this program was built without the CUDA toolkit");
}

}  // namespace calibrant
