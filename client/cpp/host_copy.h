// The way of a CUDA batch that cannot be summarized where it is.
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "client/cpp/options.h"

namespace calibrant {

// Waits for the tensor's stream, and calls `use` with a host copy of the tensor, and with options
// whose mask is on the host too.
absl::Status WithHostCopy(
    const CudaTensor& tensor, BatchOptions options,
    const std::function<absl::Status(const TensorView&, const BatchOptions&)>& use);

// Tells `warn`, or else standard error, why that happens. Only the process's first call does.
void WarnOfHostCopy(std::string_view name, std::string_view cause,
                    const std::function<void(std::string_view)>& warn);

}  // namespace calibrant
