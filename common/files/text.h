// Tables of numbers as text. docs/formats.md says which forms are read.
#pragma once

#include "common/files/file.h"
#include "common/files/tensor_file.h"

namespace calibrant {

// Gives float32, shaped [rows, columns], or as a vector if either is 1. The
// text is parsed once here and once more when the tensor is read.
absl::StatusOr<FileTensor> ReadText(const Bytes& bytes, const TextOptions& options,
                                    const OnProgress& on_progress);

}  // namespace calibrant
