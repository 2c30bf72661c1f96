// The 8-bit floating-point types of checkpoints, which the service itself does not take.
#pragma once

#include <string_view>

#include "common/files/file.h"
#include "common/tensor_source.h"

namespace calibrant {

struct Fp8Type;

// By its name in a .safetensors file, such as "F8_E4M3". Null if there is none.
const Fp8Type* FindFp8Type(std::string_view name);

TensorSource WidenedToBFloat16(const Fp8Type& type, Shape shape, const Bytes& codes);

}  // namespace calibrant
