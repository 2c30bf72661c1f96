// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "common/files/file.h"
#include "common/files/tensor_file.h"

namespace calibrant {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads versions 1.0 to 3.0, in either byte order and either axis order. Unimplemented means
// that the bytes are sound, but no tensor of numbers.
absl::StatusOr<FileTensor> ReadNpy(const Bytes& bytes);

// What precedes the data of a tensor that is not bfloat16, which NumPy lacks.
// `shape` and `transposed` are as in FileTensor.
std::string NpyHeader(DType dtype, Shape shape, bool transposed);

}  // namespace calibrant
