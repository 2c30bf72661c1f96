// The definition of what a back end computes: one value at a time.
#pragma once

#include <memory>

#include "kernels/backend.h"

namespace calibrant {

std::unique_ptr<Backend> NewReferenceBackend();

}  // namespace calibrant
