// The CUDA back end, with its kernels run by tests/kernels/cuda/emulation.h.
#pragma once

#include <memory>

#include "kernels/backend.h"

namespace calibrant {

std::unique_ptr<Backend> NewEmulatedCudaBackend();

}  // namespace calibrant
